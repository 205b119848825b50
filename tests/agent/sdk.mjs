// Drives ambit through the Codex SDK, and prints what came of each option.
import { Codex } from "@openai/codex-sdk";

const [codexPathOverride, baseUrl, cases] = process.argv.slice(2);
const config = { developer_instructions: "From config" };
const codex = new Codex({ codexPathOverride, baseUrl, apiKey: "sdk-key-5a1c", config, env: process.env });
const results = [];
for (const { options, input = "go", turn, resume } of JSON.parse(cases)) {
  const all = { model: "gpt-5.5", ...options };
  const thread = resume ? codex.resumeThread(results[0].id, all) : codex.startThread(all);
  const ran = await thread.run(input, turn).catch((error) => ({ error: error.message }));
  results.push({ id: thread.id, ...ran });
}
console.log(JSON.stringify(results));
