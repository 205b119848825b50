# What the conformance suite runs as its client, with the server's address. It plays the user: it runs a
# turn, and logs in when ambit asks for that.
set -eu
field() { node -p "JSON.parse(process.env.MCP_CONFORMANCE_CONTEXT ?? '{}').$1 ?? ''"; }
id=$(field client_id)
CLIENT_SECRET=$(field client_secret)
export CLIENT_SECRET

"$AMBIT" mcp add suite --url "$1"
{
  echo "oauth.client_metadata_url = 'https://conformance-test.local/client-metadata.json'"
  [ -z "$id" ] || echo "oauth.client_id = '$id'"
  [ -z "$CLIENT_SECRET" ] || echo "oauth.client_secret_env_var = 'CLIENT_SECRET'"
} >> "$AMBIT_HOME/config.toml"

for _ in 1 2 3; do
  said=$("$AMBIT" exec --json go </dev/null 2>&1)
  echo "$said" >&2
  case $said in
    *"ambit mcp login"*) "$AMBIT" mcp login suite ;;
    *) exit ;;
  esac
done
