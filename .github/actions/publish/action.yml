name: Publish what ambit proposed
description: Checks a bundle, pushes it as one commit on a new branch, and opens a draft pull request

inputs:
  in:
    description: The folder with change.bundle and summary.md
    required: true
  title:
    description: The title of the commit and of the pull request
    required: true
  start:
    description: The revision that the agent worked on
    default: ${{ github.sha }}
  into:
    description: The branch to merge into
    default: ${{ github.ref_name }}
  protected:
    description: More paths that the change may not touch, one a line. List the policy's files that lie outside .ambit.
    default: ""

runs:
  using: composite
  steps:
    - name: Check and publish
      shell: bash
      env:
        IN: ${{ inputs.in }}
        TITLE: ${{ inputs.title }}
        START: ${{ inputs.start }}
        INTO: ${{ inputs.into }}
        PROTECTED: ${{ inputs.protected }}
        BRANCH: ambit/${{ github.run_id }}-${{ github.run_attempt }}
        GH_TOKEN: ${{ github.token }}
        GIT_AUTHOR_NAME: ambit
        GIT_AUTHOR_EMAIL: ambit@example.com
        GIT_COMMITTER_NAME: ambit
        GIT_COMMITTER_EMAIL: ambit@example.com
      run: '"$GITHUB_ACTION_PATH/../../../deploy/publish.sh"'
