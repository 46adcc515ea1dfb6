# The slow journeys take too long for every push, so they run each night, and on request.
name: slow
on:
  schedule:
    - cron: "17 3 * * *"  # off the hour, when GitHub delays or drops fewer runs
  workflow_dispatch:
permissions:
  contents: read
jobs:
  test-all:
    runs-on: ubuntu-latest
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version: "3.11"
          cache: pip
          cache-dependency-path: constraints.txt
      - run: sudo apt-get update -qq  # so that make can fetch promtool
      - run: make test-all
