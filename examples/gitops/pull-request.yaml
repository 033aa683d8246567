# A GitHub Actions workflow for the repository that holds your maps. Copy it to
# .github/workflows/, and check-maps to scripts/.
name: Plan ShardMaps
on: pull_request
permissions:
  contents: read
jobs:
  plan:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0
      - name: Take the binary from the image that your controller runs
        run: |
          mkdir -p "$RUNNER_TEMP/bin"
          docker cp "$(docker create "$IMAGE"):/usr/local/bin/shardmap" "$RUNNER_TEMP/bin"
          echo "$RUNNER_TEMP/bin" >>"$GITHUB_PATH"
        env:
          IMAGE: registry.example.com/shardmap:0.1.0
      - name: Plan the maps that changed
        run: scripts/check-maps "origin/$GITHUB_BASE_REF"
