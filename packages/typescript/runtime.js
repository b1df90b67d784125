// The worker's main thread: the pipes to the server, and the turns of async functions.

import { closeSync, fstatSync, openSync, writeFileSync } from "node:fs";
import { Socket } from "node:net";
import { isatty } from "node:tty";
import { types } from "node:util";

import { Threads, isSkillThread, serveOnThread } from "./threads.js";
import { Turn, capturePrints, containErrors, isStandard } from "./turn.js";

/** @import { Schema, Skill, SkillFunction } from "./index.d.ts" */
/** @import { Wire } from "./turn.js" */

const VERSION = 1;
const BATCH_CHARACTERS = 1 << 16;

/** @param {Record<string, Skill | SkillFunction>} given */
export function serve(given) {
  /** @type {Map<string, Skill>} */
  const skills = new Map(Object.entries(given).map(([id, it]) => [id, typeof it === "function" ? { run: it } : it]));
  if (isSkillThread) return serveOnThread(skills);
  if (isatty(0)) {
    console.error("This is a Fondaco worker. Name it under `worker` in fondaco.toml, and run: fondaco serve");
    process.exit(1);
  }
  const pipes = privatePipes() ?? { input: process.stdin, write: process.stdout.write.bind(process.stdout) };
  const write = batched(pipes.write);
  /** @type {Wire} */
  const wire = { send: (line) => write(JSON.stringify(line)), listen() {} };
  capturePrints(wire, process.stderr.write.bind(process.stderr));

  const mayBlock = new Set([...skills].filter(([, { run }]) => !types.isAsyncFunction(run)).map(([id]) => id));
  const threads = new Threads(write);
  if (mayBlock.size > 0) threads.start();
  /** @type {Map<number, Turn>} */
  const turns = new Map();

  forEachLine(pipes.input, (text) => {
    const line = JSON.parse(text);
    if (line.type === "ping") return wire.send({ type: "pong" });
    if (line.type !== "turn") return (turns.get(line.turn) ?? threads).hear(line);
    if (mayBlock.has(line.skill)) return threads.run({ turn: line.turn, text });
    const turn = new Turn(line, wire);
    turns.set(line.turn, turn);
    turn.run(skills.get(line.skill)).finally(() => turns.delete(line.turn));
  });
  wire.send({ type: "ready", version: VERSION, skills: [...skills].map(([id, skill]) => declaration(id, skill)) });
  containErrors(wire);
}

/** @param {string} id @param {Skill} skill */
function declaration(id, { run, input, output, ...described }) {
  /** @param {Schema | undefined} schema @param {"input" | "output"} side */
  const plain = (schema, side) =>
    isStandard(schema) ? schema["~standard"].jsonSchema[side]({ target: "draft-2020-12" }) : schema;
  // A function that gets only the text would never know of a file.
  const inputModes = !input && run.length === 1 ? ["text/plain"] : undefined;
  return { id, inputModes, ...described, inputSchema: plain(input, "input"), outputSchema: plain(output, "output") };
}

/** Moves the pipes off descriptors 0 and 1, which child processes inherit. Only Linux can open a pipe anew. */
function privatePipes() {
  let input, output;
  try {
    if (![0, 1, 2].every((it) => fstatSync(it).isFIFO())) return;
    [input, output] = [openSync("/proc/self/fd/0", "r"), openSync("/proc/self/fd/1", "w")];
  } catch {
    return;
  }
  process.stdin.destroy();
  // Node has no dup2, but a file gets the lowest free number. One that is being opened in the background could take it.
  if (process.getActiveResourcesInfo().some((it) => it.includes("Req")))
    Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 20);
  for (const [number, path] of ["/dev/null", "/proc/self/fd/2"].entries()) {
    closeSync(number);
    if (openSync(path, number === 0 ? "r" : "w") !== number)
      throw new Error("another thread opened a file as `serve` began; wait for it before calling `serve`");
  }
  /** This blocks, so a slow server slows us. @param {string} text */
  const write = (text) => {
    try {
      writeFileSync(output, text);
    } catch {
      process.exit(1);
    }
  };
  return { input: new Socket({ fd: input, readable: true, writable: false }), write };
}

/** Lines go out together, once what is ready to run has. @param {(text: string) => void} write */
function batched(write) {
  let batch = "";
  const flush = () => {
    // The first break ends any line that a child process has left open.
    const lines = batch;
    batch = "";
    if (lines) write(`${lines}\n`);
  };
  process.on("exit", flush);
  return (/** @type {string} */ line) => {
    if (!batch) setImmediate(flush);
    batch += `\n${line}`;
    if (batch.length > BATCH_CHARACTERS) flush();
  };
}

/**
 * Node's `readline` also breaks lines at U+2028, which JSON may hold.
 * @param {import("node:stream").Readable} input @param {(line: string) => void} hear
 */
function forEachLine(input, hear) {
  let open = "";
  input.setEncoding("utf8").on("data", (/** @type {string} */ chunk) => {
    const lines = chunk.split("\n");
    lines[0] = open + lines[0];
    open = lines.pop() ?? "";
    for (const line of lines) hear(line);
  });
  input.on("end", () => process.exit());
}
