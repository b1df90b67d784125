// Skills that do all that a worker can, and much that it should not. agent.py has the same.
import { execFileSync, spawn } from "node:child_process";
import { existsSync, readFileSync, writeFileSync, writeSync } from "node:fs";
import { basename } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";

import { Ask, AskForAuth, Fail, File, Link, Reject, Reply, serve, skill } from "../../packages/typescript/index.js";

const VERSION = existsSync("version") ? readFileSync("version", "utf8") : "";
if (VERSION === "broken") throw new Error("this version cannot start");
process.stdout.write("loading");

const rest = (ms) => Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, ms);
const NUMBER = { type: "object", properties: { n: { type: "integer", maximum: 10 } }, required: ["n"] };

serve({
  echo: skill({ description: "Says it back." }, (text) => text),
  *mirror(_text, turn) {
    yield* turn.message.parts;
  },
  async *kinds(_text, turn) {
    turn.progress("starting");
    yield "a";
    yield new File(Buffer.from([0xff, 0]), "image/png", "x.png");
    yield new Link("https://example.com/y", "text/html");
    turn.put({ id: "side", parts: ["old"] });
    turn.put({ id: "side", parts: ["new"], name: "Side" });
    turn.append({ id: "side", parts: ["er"] }, true);
    yield (await turn.artifacts())[1].parts.join("");
    return { n: 1 };
  },
  async talk(text, turn) {
    const Stop = { ask: Ask, auth: AskForAuth, reject: Reject, fail: Fail }[text];
    if (Stop) {
      turn.save({ was: text });
      throw new Stop(`because ${text}`);
    }
    if (text === "use") return turn.reportUsage("words", 3);
    if (text === "receipt") return turn.receipt.transaction;
    if (text === "raise") throw new Error("the password is hunter2");
    const earlier = [turn.history, await turn.contextHistory()].map((messages) => messages.map((it) => it.text));
    return [turn.number, turn.saved, ...earlier, turn.caller.owner, turn.conversation];
  },
  chat: skill({ replies: true }, (text) => new Reply(`re: ${text}`)),
  noisy(text) {
    console.log(text);
    execFileSync("printf", ["%s", "from a child"], { stdio: ["ignore", "inherit", "inherit"] });
    return "quiet";
  },
  block(text, turn) {
    turn.write(`${VERSION}:${process.pid}`);
    while (!existsSync(text)) {
      if (text === "mind" && turn.canceled) return writeFileSync("minded", "");
      rest(10);
    }
  },
  async nap(text, turn) {
    turn.write(`${VERSION}:${process.pid}`);
    turn.signal.onabort = () => writeFileSync("woken", "");
    while (!existsSync(text)) await sleep(10, null, text === "deaf" ? {} : { signal: turn.signal });
  },
  async *misbehave(text) {
    if (text === "crash") {
      writeSync(2, "out of memory\n");
      process.exit(3);
    }
    if (text === "freeze") rest(600_000);
    if (text === "env")
      yield JSON.stringify([...["SECRET", "GIVEN", "OTHER"].map((it) => process.env[it]), basename(process.cwd())]);
    if (text === "spawn") yield `${process.pid} ${spawn("sleep", ["600"]).pid}`;
    if (text === "flood") for (;;) yield "x".repeat(1000);
  },
  double: skill({ input: NUMBER, output: NUMBER, tags: ["sums"] }, ({ n }) => ({ n: n * 2 })),
});
