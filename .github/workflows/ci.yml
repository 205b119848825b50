name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  linux:
    strategy:
      fail-fast: false
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm]
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 40
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - run: rustup toolchain install 1.95 --profile minimal --component clippy,rustfmt --target aarch64-apple-darwin
      - run: rustup default 1.95
      - run: cargo xtask macos
      - name: Get micromamba, with which the checks install their linters
        uses: mamba-org/setup-micromamba@v2
      - name: Allow user namespaces, so that both tiers are tested
        run: sudo sysctl -w kernel.apparmor_restrict_unprivileged_userns=0
      - name: Run every check, as root, which also tests as an ordinary user
        run: sudo --preserve-env env "PATH=$PATH" .ci/run

  macos:
    runs-on: macos-15
    timeout-minutes: 40
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - run: rustup toolchain install 1.95 --profile minimal
      - run: rustup default 1.95
      - name: Profiles and the back end's processes
        run: cargo test --locked -p ambit-sandbox-macos -p ambit-proxy
      - name: The demo
        run: cargo run --locked -- demo --replay
      - name: The shared sandbox, rule and tool tests
        run: "cargo test --locked --no-fail-fast -p ambit --test integration -- sandbox:: rules:: tools:: --skip acp:: --skip limits::tools::"
