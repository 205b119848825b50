- id: ambit-policy
  name: Review the ambit policy
  description: Checks and tests .ambit/policy.toml, and shows what it newly allows. Needs ambit on PATH.
  entry: .github/actions/policy/pre-commit.sh
  language: script
  # The policy may extend any TOML file in the repository, and hooks keep their scripts in .ambit.
  files: \.toml$|^\.ambit/
  pass_filenames: false
  verbose: true
