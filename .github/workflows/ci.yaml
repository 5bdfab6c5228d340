name: ci

on:
  pull_request:
  push:
    branches: [main]

permissions:
  contents: read

concurrency:
  group: ci-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

jobs:
  test:
    runs-on: ubuntu-latest
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v5
      - run: rustup default 1.95 && rustup component add clippy rustfmt
      - uses: actions/cache@v4
        with:
          path: |
            ~/.cache/orch-ci-target
            ~/.cache/orch-programs
            ~/.cargo/registry
          key: ci-${{ hashFiles('Cargo.lock', 'xtask/src/programs/**') }}
          restore-keys: ci-
      - run: .ci/run

  # The test clusters run on Linux only.
  macos:
    runs-on: macos-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v5
      - run: rustup default 1.95
      - run: cargo run --locked -- create "$RUNNER_TEMP/new"
      - run: cargo run --locked -- --file "$RUNNER_TEMP/new/helmfile.yaml" write-values
