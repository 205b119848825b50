name: policy

on:
  pull_request:
    paths: ["policies/**"]

permissions:
  contents: read

jobs:
  review:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: ./.github/actions/policy
        with:
          policy: policies/workspace.toml
