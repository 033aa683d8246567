name: Long runs
on:
  schedule:
    - cron: "17 3 * * *"
  workflow_dispatch:
permissions:
  contents: read
jobs:
  run:
    name: ${{ matrix.command }}
    runs-on: ubuntu-latest
    timeout-minutes: 120
    strategy:
      fail-fast: false
      matrix:
        command:
          - cargo test --locked --test model -- --ignored --nocapture --test-threads 1
          - scripts/test-mutants
          - scripts/fuzz
          - SEEDS=100 scripts/test --test system random_commands
          - scripts/test --test system the_long_run -- --ignored --nocapture
          - scripts/test --test system 7_gb_of_filters -- --ignored --nocapture
          - scripts/test --test system the_largest_maps -- --ignored --nocapture
          - scripts/test --test system the_full_crowd -- --ignored --nocapture
          - scripts/bench --bench traffic -- growth 100-nodes tenth-size
    steps:
      - uses: actions/checkout@v4
      - uses: ./.github/actions/tools
        with:
          cache-key: ${{ strategy.job-index }}
      - run: ${{ matrix.command }}
        env:
          # Other faults each night. The log shows it, to repeat a failure with.
          SEED: ${{ github.run_number }}000
