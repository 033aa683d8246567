name: CI
on:
  push:
    branches: [main]
  pull_request:
permissions:
  contents: read
jobs:
  check:
    name: ${{ matrix.command }}
    runs-on: ubuntu-latest
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        command:
          - scripts/lint
          - scripts/test
          - scripts/test-libraries
          - scripts/test-upgrade
          - tests/install/run
          - tests/e2e/run
          - scripts/check-api
    steps:
      - uses: actions/checkout@v4
        with:
          # The upgrade test and the API check build the last release from history.
          fetch-depth: 0
      - uses: ./.github/actions/tools
        with:
          cache-key: ${{ strategy.job-index }}
      - run: ${{ matrix.command }}
