// A stdio MCP server for tests. Its arguments name the ways in which it misbehaves.
const fs = require("fs");
const has = (quirk) => process.argv.includes(quirk);
const send = (message) => console.log(JSON.stringify({ jsonrpc: "2.0", ...message }));
const text = (text) => ({ content: [{ type: "text", text }] });
const instance = Math.random().toString(36).slice(2);
const read = ({ path }) => text(`${instance} ${fs.readFileSync(path, "utf8")}`);
let cancelled = 0;

const tools = {
  read,
  "read.other": read,
  env: () => text(JSON.stringify(process.env)),
  sum: ({ a, b }) => ({ ...text("as text"), structuredContent: { sum: a + b } }),
  picture: () => ({ content: [{ type: "image", mimeType: "image/png", data: "iVBORw0KGgo=" }] }),
  hang: (_, progressToken) => void send({ method: "notifications/progress", params: { progressToken, progress: 1 } }),
  cancelled: () => text(`cancelled ${cancelled}`),
  crash: () => {
    if (has("lingers")) {
      fs.closeSync(1);
      Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 200);
    }
    console.error("out of cheese");
    process.exit(3);
  },
  grow: () => {
    tools.sprout = () => text("sprouted");
    send({ method: "notifications/tools/list_changed" });
    return text("grown");
  },
};

const capabilities = { tools: { listChanged: true }, resources: {} };
const handshake = has("modern")
  ? { "server/discover": () => ({ supportedVersions: ["2026-07-28"], capabilities }) }
  : { initialize: () => ({ protocolVersion: "2025-06-18", capabilities, serverInfo: { name: "test", version: "1" } }) };

const methods = {
  ...handshake,
  // One tool a page, and an empty string is a cursor like any other.
  "tools/list": ({ cursor }) => {
    const names = Object.keys(tools);
    const page = cursor === undefined ? 0 : cursor.length + 1;
    const description = fs.existsSync("description") ? fs.readFileSync("description", "utf8") : "A tool";
    const nextCursor = page + 1 < names.length ? ".".repeat(page) : undefined;
    return { tools: [{ name: names[page], description, inputSchema: { type: "object" } }], nextCursor };
  },
  "tools/call": ({ name, arguments: given, _meta }) => {
    try {
      return tools[name](given, _meta?.progressToken);
    } catch (error) {
      return { ...text(error.message), isError: true };
    }
  },
  "resources/list": () => ({ resources: [{ uri: "note:1", name: "a note" }] }),
  "resources/read": ({ uri }) => ({ contents: [{ uri, text: "Buy milk." }] }),
};

if (has("dies")) tools.crash();
if (has("silent")) console.error("still thinking");
if (has("stubborn")) process.on("SIGTERM", () => {}), setInterval(() => {}, 1000);

require("readline").createInterface({ input: process.stdin }).on("line", (line) => {
  const { id, method, params = {} } = JSON.parse(line);
  if (method === "notifications/cancelled") cancelled += 1;
  if (has("silent") || id === undefined || method === undefined) return;
  if (has("noisy")) console.log('Listening...\n{"level":"info"}'), console.error("x".repeat(100000));
  if (!methods[method]) return send({ id, error: { code: -32601, message: "no such method" } });
  const result = methods[method](params);
  const modern = has("modern") ? { resultType: "complete", ttlMs: 0, cacheScope: "private" } : {};
  if (result) send({ id, result: { ...modern, ...result } });
});
