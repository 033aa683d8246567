# A GitHub Actions workflow that turns advice into a pull request. Copy it to .github/workflows/, and
# propose-advice to scripts/. The secret KUBECONFIG needs only to read ShardMaps and ShardMembers.
name: Rebalance ShardMaps
on:
  # Advice rests on the last minute, so ask at a busy hour.
  schedule:
    - cron: "17 14 * * 1-5"
  workflow_dispatch:
permissions:
  contents: write
  pull-requests: write
concurrency: advise
jobs:
  advise:
    runs-on: ubuntu-latest
    timeout-minutes: 10
    steps:
      - uses: actions/checkout@v4
      - name: Take the binary from the image that your controller runs
        run: |
          mkdir -p "$RUNNER_TEMP/bin"
          docker cp "$(docker create "$IMAGE"):/usr/local/bin/shardmap" "$RUNNER_TEMP/bin"
          echo "$RUNNER_TEMP/bin" >>"$GITHUB_PATH"
        env:
          IMAGE: registry.example.com/shardmap:0.1.0
      - name: Open or update the pull request
        run: |
          export KUBECONFIG="$RUNNER_TEMP/kubeconfig"
          printenv KUBECONFIG_TEXT >"$KUBECONFIG"
          git config user.name "github-actions[bot]"
          git config user.email "github-actions[bot]@users.noreply.github.com"
          scripts/propose-advice orders maps/orders.yaml --by load --max-move 10GiB
        env:
          GH_TOKEN: ${{ github.token }}
          KUBECONFIG_TEXT: ${{ secrets.KUBECONFIG }}
