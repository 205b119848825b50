#!/usr/bin/env bash
# The action's work. Every stage runs, so that one report shows all there is to fix.
set -euo pipefail
: "${BASE:?there is no base revision: run on pull_request, or set the input \`base\`}"

git cat-file -e --end-of-options "$BASE^{commit}" 2>/dev/null || git fetch --no-tags --depth=1 origin -- "$BASE"
reports=$(mktemp -d "${RUNNER_TEMP:-/tmp}/ambit-policy.XXXXXX")

# Names in a policy are a stranger's text, which the runner must not take for commands.
resume=$(od -An -N16 -tx1 /dev/urandom | tr -d ' \n')
echo "::stop-commands::$resume"
trap 'echo "::$resume::"' EXIT

# With the file deleted, runs use the default policy, so that is what must pass.
current=("$POLICY")
[ -e "$POLICY" ] || [ -L "$POLICY" ] || current=(workspace)
# The config counts whichever policy is named.
[ ! -e .ambit/config.toml ] || current+=(.ambit/config.toml)

failed=0
ambit policy check ${CEILING:+"--ceiling=$CEILING" "--ceiling-from=$BASE"} -- "${current[@]}" || failed=1
ambit policy test --junit "$reports/tests.xml" -- "${current[@]}" || failed=1

status=0
ambit policy diff "--git=$BASE" -- "$POLICY" || status=$?
[ "$status" -le 1 ] || exit "$status"
ambit policy diff "--git=$BASE" --format markdown -- "$POLICY" > "$reports/diff.md" || [ $? = 1 ]
ambit policy diff "--git=$BASE" --format sarif -- "$POLICY" > "$reports/diff.sarif" || [ $? = 1 ]

wider=false
[ "$status" = 0 ] || wider=true
cat "$reports/diff.md" >> "$GITHUB_STEP_SUMMARY"
printf 'wider=%s\nreports=%s\n' "$wider" "$reports" >> "$GITHUB_OUTPUT"
[ "$wider" = false ] || [ "${FAIL_ON_WIDER:-false}" != true ] || failed=1
exit "$failed"
