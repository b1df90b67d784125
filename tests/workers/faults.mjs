// Skills with unusual results, and skills whose faults must stay their own.
import { spawn } from "node:child_process";
import { once } from "node:events";
import { existsSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import { isMainThread } from "node:worker_threads";

import { Reply, serve, skill } from "../../packages/typescript/index.js";

async function wait(text, turn) {
  turn.write("begun");
  while (!existsSync(text)) await sleep(10, null, { signal: turn.signal });
}

async function stray(text, turn) {
  if (text === "reject") Promise.reject(new Error("stray reject"));
  else
    setTimeout(() => {
      throw new Error("stray throw");
    });
  await wait("never", turn);
}

const BINARY = {
  buffer: () => new TextEncoder().encode("abc").buffer,
  view: () => new DataView(new TextEncoder().encode("-abc").buffer, 1),
  blob: () => new Blob(["abc"], { type: "a/b" }),
  file: () => new File(["abc"], "c"),
};

serve({
  wait,
  stray,
  strayOnThread: (text, turn) => stray(text, turn),
  where: () => Promise.resolve(isMainThread ? "main" : "thread"),
  async ticks(_text, turn) {
    const timer = setInterval(() => turn.write("tick"), 5);
    await once(turn.signal, "abort");
    sleep(1, null, { signal: turn.signal });
    await sleep(50);
    clearInterval(timer);
    console.log("ticked");
  },
  // Its errors come while the next turn runs on the same thread.
  late(text, turn) {
    if (text !== "first") {
      globalThis.release();
      return sleep(50, turn.text);
    }
    new Promise((resolve) => (globalThis.release = resolve)).then(() => {
      setTimeout(() => {
        throw new Error("late throw");
      });
      throw new Error("late reject");
    });
  },
  async *inherit(_text, turn) {
    const script = "cat; while [ ! -e written ]; do echo noise; sleep 0.001; done; echo from a child";
    const closed = once(spawn("sh", ["-c", script], { stdio: "inherit" }), "close");
    for (let count = 0; count < 10; count++) yield "x".repeat(100_000);
    await turn.artifacts();
    await once(spawn("touch", ["written"]), "close");
    await closed;
  },
  binary: async (text) => BINARY[text](),
  async *binaries(text) {
    yield BINARY[text]();
  },
  writeBlob: async (_text, turn) => turn.write(BINARY.blob()),
  reply: skill({ replies: true }, async function* (text) {
    yield new Reply(text);
  }),
});
