#!/bin/sh
# Fills the current folder with a package named `answer` for npm, pip and cargo. $1 is the mirror's URL.
set -eu
mkdir -p npm pypi/simple/answer cargo/an/sw package answer-1.0.dist-info answer-1.0.0/src

version='{"name": "answer", "version": "1.0.0", "dist": {"tarball": "'$1'/npm/answer.tgz"}}'
echo "$version" > package/package.json
echo 'module.exports = 42' > package/index.js
tar czf npm/answer.tgz package
echo '{"name": "answer", "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": '"$version"'}}' > npm/answer

info=answer-1.0.dist-info wheel=answer-1.0-py3-none-any.whl
echo 'VALUE = 42' > answer.py
printf 'Metadata-Version: 2.1\nName: answer\nVersion: 1.0\n' > $info/METADATA
printf 'Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n' > $info/WHEEL
: > $info/RECORD
python3 -m zipfile -c pypi/$wheel answer.py $info
echo "<!DOCTYPE html><a href='/pypi/$wheel'>$wheel</a>" > pypi/simple/answer/index.html

echo 'pub const VALUE: u8 = 42;' > answer-1.0.0/src/lib.rs
printf '[package]\nname = "answer"\nversion = "1.0.0"\n' > answer-1.0.0/Cargo.toml
tar czf cargo/answer.crate answer-1.0.0
echo '{"dl": "'"$1"'/cargo/{crate}.crate"}' > cargo/config.json
sum=$(sha256sum cargo/answer.crate | cut -c1-64)
echo '{"name": "answer", "vers": "1.0.0", "deps": [], "features": {}, "cksum": "'"$sum"'"}' > cargo/an/sw/answer
