// A stdio MCP server of any size: mcp.js PAGES TOOLS_ON_EACH. With no pages it never answers.
const [pages, each] = process.argv.slice(2).map(Number);
const tool = (name, description = "") => ({ name, description, inputSchema: { type: "object" } });
const first = [tool("pad", "d".repeat(20000)), tool("n".repeat(56)), tool("n".repeat(57))];

const methods = {
  initialize: () => ({ protocolVersion: "2025-06-18", capabilities: { tools: {} }, serverInfo: { name: "s", version: "1" } }),
  "tools/list": ({ cursor = "0" }) => {
    const page = Number(cursor);
    const tools = Array.from({ length: each }, (_, n) => (page === 0 && first[n]) || tool(`t${page}x${n}`));
    return { tools, nextCursor: page + 1 < pages ? String(page + 1) : undefined };
  },
  "tools/call": () => ({ content: [{ type: "text", text: "answered" }] }),
};

require("readline").createInterface({ input: process.stdin }).on("line", (line) => {
  const { id, method, params = {} } = JSON.parse(line);
  if (!pages || !methods[method]) return;
  const answer = JSON.stringify({ jsonrpc: "2.0", id, result: methods[method](params) });
  console.log(answer.padEnd(params.arguments?.bytes ?? 0));
});
