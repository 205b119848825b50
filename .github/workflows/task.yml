# An unattended pull request. In another repository, write OWNER/ambit/.github/actions/NAME@COMMIT for each
# ./.github/actions/NAME, and leave out `policy` and `protected` to use .ambit/policy.toml.
name: task

on:
  workflow_dispatch:
    inputs:
      title:
        description: The pull request's title
        required: true
      task:
        description: What the agent is to do
        required: true

permissions: {}

jobs:
  # Has the model's key. Its token can only read, and is gone from the checkout before the agent starts.
  agent:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    permissions:
      contents: read
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0
          persist-credentials: false
      - uses: ./.github/actions/propose
        env:
          OPENAI_API_KEY: ${{ secrets.OPENAI_API_KEY }}
        with:
          task: ${{ inputs.task }}
          policy: policies/workspace.toml
          out: ${{ runner.temp }}/proposal
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: proposal
          path: ${{ runner.temp }}/proposal
          retention-days: 7

  # Can push, on a fresh machine, and runs nothing that the agent wrote.
  publish:
    needs: agent
    runs-on: ubuntu-24.04
    timeout-minutes: 10
    permissions:
      contents: write
      pull-requests: write
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0
          persist-credentials: true
      - uses: actions/download-artifact@v4
        with:
          name: proposal
          path: ${{ runner.temp }}/proposal
      - uses: ./.github/actions/publish
        with:
          in: ${{ runner.temp }}/proposal
          title: ${{ inputs.title }}
          protected: |
            policies
            deploy
