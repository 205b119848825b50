#!/bin/sh
# Run with: sh test.sh
failed=0
check() {
    got=$(printf "$2" | sh total.sh)
    if [ "$got" = "$3" ]; then
        echo "ok: $1"
    else
        echo "FAILED: $1: expected $3, got $got"
        failed=1
    fi
}
check "an empty order" "" 0.00
check "one item" "tea 1 250\n" 2.50
check "several of each" "tea 2 250\ncake 3 410\n" 17.30
exit $failed
