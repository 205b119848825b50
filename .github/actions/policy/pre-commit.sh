#!/usr/bin/env bash
# A pre-commit hook: checks and tests the policy, and shows what it newly allows. A widening does not stop the commit.
set -uo pipefail
ambit policy check "$@" && ambit policy test || exit
# Before the first commit there is no HEAD, and what the policy replaces is the default.
if git rev-parse --quiet --verify HEAD >/dev/null; then
    ambit policy diff --git HEAD
else
    ambit policy diff workspace .ambit/policy.toml
fi
[ $? -le 1 ]
