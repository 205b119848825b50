# Makes the current folder a registry at URL with one crate, and the workspace a package that needs it.
mkdir -p answer-1.0.0/src an/sw; echo 'pub const A: u8 = 42;' > answer-1.0.0/src/lib.rs
printf '[package]\nname = "answer"\nversion = "1.0.0"\n' > answer-1.0.0/Cargo.toml
tar czf answer.crate answer-1.0.0; sum=$(shasum -a 256 answer.crate | cut -c1-64)
echo '{"dl": "URL/{crate}.crate"}' > config.json
echo '{"name":"answer","vers":"1.0.0","deps":[],"features":{},"cksum":"'$sum'"}' > an/sw/answer
cd ../workspace; mkdir src .cargo; : > src/lib.rs
printf '[package]\nname = "app"\n[dependencies]\nanswer = { version = "1", registry = "own" }\n' > Cargo.toml
printf '[registries.own]\nindex = "sparse+URL/"\n' > .cargo/config.toml
