// Sets up a script's globals, and returns what the engine needs to drive it.
(native, specs, stored) => {
  const { parse, stringify } = JSON;
  const wellFormed = (_, value) => (typeof value === "string" ? value.toWellFormed() : value);
  const send = (message) => native.send(stringify(message, wellFormed));
  const show = (value) =>
    typeof value === "object" && !(value instanceof Error) ? String(stringify(value)) : String(value);
  const [values, timers] = [new Map(Object.entries(stored)), new Map()];
  let lastTimer = 0;

  const tools = {};
  for (const { name } of specs) {
    tools[name] = async (input = {}) => {
      const isText = typeof input === "string";
      const answer = parse(send({ Call: { name, input: isText ? input : stringify(input, wellFormed), is_text: isText } }));
      if ("Err" in answer) throw answer.Err;
      return answer.Ok;
    };
    tools[name.replaceAll("-", "_")] ??= tools[name];
  }

  const text = (value) => void send({ Text: show(value) });
  Object.assign(globalThis, {
    tools,
    ALL_TOOLS: specs,
    text,
    notify: text,
    image(value) {
      const url = typeof value === "string" ? value : value?.image_url;
      const data = /^data:[^,]*;base64,/.test(url) ? url.slice(url.indexOf(",") + 1) : value?.data;
      const problem = typeof data === "string" ? native.image(data) : "it takes a data: URL, or what view_image returns";
      if (problem) throw new TypeError(`image: ${problem}`);
    },
    exit: () => send({ Ended: null }),
    yield_control: () => void send("Yield"),
    store(key, value) {
      const json = stringify(value, wellFormed) ?? null;
      const answer = parse(send({ Store: { key: String(key), json } }));
      if ("Err" in answer) throw new RangeError(answer.Err);
      values.set(String(key), json);
    },
    load(key) {
      const json = values.get(String(key));
      return json ? parse(json) : undefined;
    },
    setTimeout(callback, delay, ...rest) {
      timers.set(++lastTimer, { due: performance.now() + (Number(delay) || 0), run: () => callback(...rest) });
      return lastTimer;
    },
    clearTimeout: (id) => void timers.delete(id),
  });

  return {
    runNextTimer() {
      if (timers.size === 0) throw "The script awaits a promise that nothing can settle.";
      const [id, { due, run }] = [...timers].reduce((first, other) => (other[1].due < first[1].due ? other : first));
      timers.delete(id);
      native.sleep(due - performance.now());
      run();
    },
    describe(error) {
      const frames = error instanceof Error ? String(error.stack).split("\n") : [];
      // The engine does not name what was called, and most often it is a tool.
      const hint = error?.message === "not a function" ? ` (tools has ${specs.map(({ name }) => name).join(", ")})` : "";
      return [show(error) + hint, ...frames.filter((frame) => frame.includes("script.mjs")).slice(0, 5)].join("\n").toWellFormed();
    },
  };
}
