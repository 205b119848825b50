#!/usr/bin/env bash
# Lets the agent do one task in a clone of its own, and leaves the change as a bundle. It needs no right to push.
# Arguments go to `ambit exec`. docs/guide/ci.md describes the variables and the files that it writes.
set -euo pipefail
base=${BASE:-HEAD}
policy=${POLICY:-.ambit/policy.toml}

# Exit 2 is for a mistake in the settings, which another attempt would only repeat.
fail() { echo "error: $*" >&2; exit 2; }

[ -n "${REPOSITORY:-}" ] || fail "set REPOSITORY to the path or address of the repository"
[ -n "${OUT:-}" ] || fail "set OUT to the folder for the results"
if [ -n "${TASKS:-}" ]; then
    index=${JOB_COMPLETION_INDEX:-}
    [ -n "$index" ] || fail "set JOB_COMPLETION_INDEX, which picks a file of TASKS"
    [ -f "$TASKS/task-$index" ] || fail "there is no file $TASKS/task-$index; give one for each completion"
    TASK=$(cat "$TASKS/task-$index")
    OUT=$OUT/$index
fi
[ -n "${TASK:-}" ] || fail "there is no task; set TASK to what the agent is to do, or write it in a file of TASKS"
[ ! -e "$REPOSITORY" ] || REPOSITORY=$(realpath "$REPOSITORY")
mkdir -p "$OUT"
OUT=$(realpath "$OUT")
# An earlier attempt's results must not pass for this one's.
rm -f "$OUT"/{change.bundle,summary.md,events.jsonl,audit.md,audit.html}

scratch=$(mktemp -d "${RUNNER_TEMP:-${TMPDIR:-/tmp}}/ambit-task.XXXXXX")
trap 'cd / && chmod -R u+w "$scratch" && rm -rf "$scratch"' EXIT

# Fetched by address, so that no remote, and no credential in one, is left where the agent reads.
git init --quiet --initial-branch=task "$scratch/work"
cd "$scratch/work"
if ! said=$(LC_ALL=C git fetch --quiet --no-tags --no-write-fetch-head --update-shallow -- "$REPOSITORY" \
    "$base:refs/ambit/base" "${START:-$base}:refs/ambit/start" 2>&1); then
    echo "$said" >&2
    # git has one exit code for every failure. The address is not repeated, since it may hold a password.
    case $said in
        *"couldn't find remote ref"* | *"invalid refspec"* | *"not our ref"* | *"unadvertised object"*)
            fail "REPOSITORY lacks BASE ($base)${START:+ or START ($START)}; give a branch, a tag or a commit's full hash" ;;
        *"does not appear to be a git repository"* | *"gitfile format"* | *[Rr]"epository"*" not found"* | \
            *"is not a git command"* | *"find remote helper"*)
            fail "REPOSITORY names no repository or bundle; check its path or address" ;;
        *"Authentication failed"* | *"could not read Username"* | *"Permission denied (publickey"* | *"dubious ownership"*)
            fail "this user may not read REPOSITORY; check its path or address, and the credentials" ;;
    esac
    echo "error: cannot fetch from REPOSITORY; if its address is right, try again" >&2
    exit 1
fi
git reset --quiet --hard refs/ambit/start
git config user.name "${GIT_AUTHOR_NAME:-ambit}"
git config user.email "${GIT_AUTHOR_EMAIL:-ambit@example.com}"

# The policy and all that it extends come from the base, and lie outside the workspace.
GIT_INDEX_FILE=$scratch/index git read-tree refs/ambit/base
GIT_INDEX_FILE=$scratch/index git checkout-index --all --prefix="$scratch/base/"
[ -f "$scratch/base/$policy" ] || fail "$base has no $policy; commit one that \`ambit policy init\` writes, or set POLICY"

# In the background, so that a pod's SIGTERM is passed on and the turn ends on record.
ambit exec --json --policy "$scratch/base/$policy" --output-last-message "$OUT/summary.md" "$@" - \
    <<< "$TASK" > "$OUT/events.jsonl" &
agent=$!
trap 'kill -TERM "$agent"; wait "$agent" || exit' TERM INT
status=0
wait "$agent" || status=$?
trap - TERM INT

# A turn that failed is audited too. There is no journal if it never started, or was ephemeral.
if ambit audit --format markdown > "$scratch/audit.md"; then
    mv "$scratch/audit.md" "$OUT/"
    ambit audit --format html > "$OUT/audit.html"
fi
[ "$status" = 0 ] || exit "$status"

# The agent has written to this repository, so from here on git runs in the sandbox too.
ambit run --policy workspace -- sh -ec '
    git add --all
    git diff --cached --quiet refs/ambit/start && exit
    git diff --cached --quiet || git commit --quiet --no-verify --no-gpg-sign --message "Do the task"
    git bundle create --quiet - refs/ambit/start..HEAD
' < /dev/null | cat > "$scratch/change.bundle"

if [ -s "$scratch/change.bundle" ]; then
    mv "$scratch/change.bundle" "$OUT/"
    echo "The change is in $OUT/change.bundle."
else
    echo "The agent changed nothing."
fi
