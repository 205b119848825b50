// Takes one turn with the official client, then loads its thread. Prints what it saw as JSON.
import { spawn } from "node:child_process";
import { readFileSync } from "node:fs";
import { Readable, Writable } from "node:stream";
import * as acp from "@agentclientprotocol/sdk";
import Ajv from "ajv/dist/2020.js";

const schemaFile = new URL("node_modules/@agentclientprotocol/sdk/schema/v1/schema.json", import.meta.url);
const { $defs } = JSON.parse(readFileSync(schemaFile));
const ajv = new Ajv({ strict: false, validateFormats: false }).addSchema({ $defs }, "acp");
const seen = { asked: 0, text: "", faults: [] };
const kinds = new Set();

const agent = spawn(process.argv[2], ["acp"], { stdio: ["pipe", "pipe", "inherit"] });
const stream = acp.ndJsonStream(Writable.toWeb(agent.stdin), Readable.toWeb(agent.stdout));

// The client forgives much, so each message is also held to the schema, as it was sent.
const sent = [];
const keep = new TransformStream({
  transform(message, next) {
    sent.push(structuredClone(message));
    next.enqueue(message);
  },
});
const responses = ["Initialize", "NewSession", "Prompt", "ListSessions", "CloseSession", "LoadSession"];
const calls = { "session/update": "SessionNotification", "session/request_permission": "RequestPermissionRequest" };

const { agent: methods, client: callbacks } = acp.methods;
await acp
  .client({ name: "test" })
  .onRequest(callbacks.session.requestPermission, ({ params }) => {
    seen.asked += 1;
    const { optionId } = params.options.find((option) => option.kind === "allow_once");
    return { outcome: { outcome: "selected", optionId } };
  })
  .onNotification(callbacks.session.update, ({ params: { update } }) => {
    kinds.add(update.sessionUpdate);
    if (update.sessionUpdate === "agent_message_chunk") seen.text += update.content.text;
  })
  .connectWith({ writable: stream.writable, readable: stream.readable.pipeThrough(keep) }, async (peer) => {
    const place = { cwd: process.cwd(), mcpServers: [] };
    const clientCapabilities = { session: { notices: {} } };
    await peer.request(methods.initialize, { protocolVersion: acp.PROTOCOL_VERSION, clientCapabilities });
    const { sessionId } = await peer.request(methods.session.new, place);
    const prompt = [{ type: "text", text: "Read the note." }];
    seen.stopReason = (await peer.request(methods.session.prompt, { sessionId, prompt })).stopReason;
    seen.listed = (await peer.request(methods.session.list, {})).sessions.length;
    await peer.request(methods.session.close, { sessionId });
    await peer.request(methods.session.load, { sessionId, ...place });
  });
agent.stdin.end();

for (const { method, params, result } of sent) {
  const name = method ? calls[method] : `${responses.shift()}Response`;
  if (!ajv.validate(`acp#/$defs/${name}`, params ?? result)) seen.faults.push(`${name}: ${ajv.errorsText()}`);
}
console.log(JSON.stringify({ ...seen, kinds: [...kinds].sort().join(" ") }));
