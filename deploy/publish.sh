#!/usr/bin/env bash
# Checks the bundle that propose.sh left, pushes it as one commit on a new branch, and opens a pull request.
# Run it in a clone that may push. All in $IN is a stranger's: nothing of it is checked out or run.
set -euo pipefail
: "${IN:?set it to the folder with change.bundle}" "${START:?set it to the commit that the agent began from}"
: "${BRANCH:?set it to the name of a new branch}" "${INTO:?set it to the branch to merge into}" "${TITLE:?set it}"
bundle=$IN/change.bundle
max_bytes=$((50 << 20))

refuse() { echo "error: the change is not published: $*" >&2; exit 1; }

if [ ! -e "$bundle" ] && [ ! -L "$bundle" ]; then
    echo "The agent changed nothing."
    exit
fi
[ -f "$bundle" ] && [ ! -L "$bundle" ] || refuse "change.bundle is not a plain file"
[ "$(wc -c < "$bundle")" -le "$max_bytes" ] || refuse "change.bundle is over the limit of 50 MiB"
start=$(git rev-parse --verify --end-of-options "$START^{commit}")

# What git says of a bundle may quote it, and the runner must not take that for commands.
resume=$(od -An -N16 -tx1 /dev/urandom | tr -d ' \n')
[ -z "${GITHUB_ACTIONS:-}" ] || { echo "::stop-commands::$resume"; trap 'echo "::$resume::"' EXIT; }

git bundle verify --quiet "$bundle" || refuse "change.bundle is no bundle for this repository"
git -c fetch.fsckObjects=true fetch --quiet --no-tags --no-recurse-submodules -- "$(realpath "$bundle")" +HEAD:refs/ambit/change ||
    refuse "change.bundle is damaged"
git merge-base --is-ancestor "$start" refs/ambit/change || refuse "it does not build on $start"
tree=$(git rev-parse --verify 'refs/ambit/change^{tree}')
# Reading a tree into an index is what refuses paths such as `.git/config` and `..`.
index=$(mktemp -d)
GIT_INDEX_FILE=$index/index git read-tree "$tree" || refuse "it holds a path that git cannot check out"
rm -r "$index"

# The files that decide what the next run may do, and who must review it.
protected=()
while IFS= read -r path; do
    path=${path%$'\r'}
    [ -z "$path" ] || protected+=(":(top,icase)$path")
done < <(printf '%s\n' .ambit .github .gitmodules CODEOWNERS docs/CODEOWNERS "${PROTECTED:-}")
touched=$(git diff-tree -r --no-renames --name-only "$start" "$tree" -- "${protected[@]}")
[ -z "$touched" ] || refuse "it changes protected files:"$'\n'"$touched"
special=$(git diff-tree -r --no-renames "$start" "$tree" | awk -F'\t' '$1 ~ /^:[0-9]+ 1[26]0000 / { print $2 }')
[ -z "$special" ] || refuse "it adds or changes links or submodules:"$'\n'"$special"

# Only the tree is taken, so no message, author or file of an earlier commit goes unchecked.
commit=$(git commit-tree -p "$start" -m "$TITLE" "$tree")
git push --quiet "--force-with-lease=refs/heads/$BRANCH:" origin "$commit:refs/heads/$BRANCH"

is_file() { [ -f "$1" ] && [ ! -L "$1" ]; }

# As an indented block, a stranger's words mention nobody, close no issue and load no picture.
indented() { head -c "$2" "$1" | LC_ALL=C tr -d '\000-\010\013-\037\177' | LC_ALL=C sed 's/^/    /'; }

# Nor can an audit do any of that if, outside its code spans, it has only plain words, headings, lists and folds.
is_plain() {
    local word="([A-Za-z0-9 ,;:()*']|-[a-z]|\\.( |\\*|\$))" span=$'`[^`[:cntrl:]]+`'
    local line="(#{3,4} |- )?$word*($span($word+$span)*$word*)?" fold='<details><summary>[A-Za-z]+</summary>|</details>'
    [ "$(wc -c < "$1")" -le 50000 ] && [ "$(LC_ALL=C grep -acvxE "$line|$fold" "$1")" = 0 ]
}

{
    printf 'An agent made this change unattended. Its own account:\n\n'
    if is_file "$IN/summary.md"; then
        indented "$IN/summary.md" 10000
    fi
    if is_file "$IN/audit.md"; then
        printf '\n\nWhat the sandbox recorded:\n\n'
        if is_plain "$IN/audit.md"; then cat "$IN/audit.md"; else indented "$IN/audit.md" 10000; fi
    fi
} | gh pr create --draft --base "$INTO" --head "$BRANCH" --title "$TITLE" --body-file -
