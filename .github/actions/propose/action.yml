name: Let ambit propose a change
description: Does one task under the base revision's policy, and leaves the change as a bundle

inputs:
  task:
    description: What to do
    required: true
  base:
    description: The revision whose policy is used
    default: ${{ github.sha }}
  start:
    description: The revision to work on; the base if empty
    default: ""
  policy:
    description: The policy file in the base revision
    default: .ambit/policy.toml
  max-time:
    description: The longest that the turn may take
    default: 30m
  out:
    description: The folder for change.bundle, summary.md and events.jsonl
    required: true

runs:
  using: composite
  steps:
    - name: Build ambit, unless it is installed
      shell: bash
      working-directory: ${{ github.action_path }}
      run: command -v ambit || cargo install --locked --path ../../../crates/ambit
    - name: Do the task
      shell: bash
      env:
        REPOSITORY: ${{ github.workspace }}
        TASK: ${{ inputs.task }}
        BASE: ${{ inputs.base }}
        START: ${{ inputs.start }}
        POLICY: ${{ inputs.policy }}
        MAX_TIME: ${{ inputs.max-time }}
        OUT: ${{ inputs.out }}
      run: '"$GITHUB_ACTION_PATH/../../../deploy/propose.sh" --max-time "$MAX_TIME"'
