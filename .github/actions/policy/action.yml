name: Review an ambit policy
description: Checks and tests the repository's agent policy, and reports what a pull request newly allows

inputs:
  policy:
    description: The policy file
    default: .ambit/policy.toml
  ceiling:
    description: A policy that it must stay inside. It is read from the base revision.
    default: ""
  base:
    description: The revision to compare with. It is fetched if the checkout lacks it.
    default: ${{ github.event.pull_request.base.sha }}
  fail-on-wider:
    description: Fail if the policy allows anything new
    default: "false"

outputs:
  wider:
    description: "`true` if the policy allows anything new"
    value: ${{ steps.review.outputs.wider }}
  reports:
    description: A folder with diff.md (for a comment), diff.sarif and tests.xml
    value: ${{ steps.review.outputs.reports }}

runs:
  using: composite
  steps:
    - name: Build ambit, unless it is installed
      shell: bash
      # From the action's own folder, where the repository under review cannot steer cargo.
      working-directory: ${{ github.action_path }}
      run: command -v ambit || cargo install --locked --path ../../../crates/ambit
    - name: Check, test and compare
      id: review
      shell: bash
      env:
        POLICY: ${{ inputs.policy }}
        CEILING: ${{ inputs.ceiling }}
        BASE: ${{ inputs.base }}
        FAIL_ON_WIDER: ${{ inputs.fail-on-wider }}
      run: '"$GITHUB_ACTION_PATH/review.sh"'
