# Runs the tests, ruff, mypy and import-linter. The corpus is not here, so the tests that need it skip.
name: Checks

on: [push, pull_request]

permissions:
  contents: read

jobs:
  checks:
    runs-on: ubuntu-24.04
    timeout-minutes: 40
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      # As root, so that it can install the system's packages.
      - run: sudo --preserve-env env "PATH=$PATH" bash .ci/run
