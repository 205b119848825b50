- id: ambit-policy
  name: Review the ambit policy
  description: Checks and tests .ambit/policy.toml, and shows what it newly allows. Needs ambit on PATH.
  entry: .github/actions/policy/pre-commit.sh
  language: script
  # The policy may extend any TOML file in the repository.
  files: \.toml$
  pass_filenames: false
  verbose: true
