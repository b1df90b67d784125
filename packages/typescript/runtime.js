// The worker's main thread: the pipes to the server, and the turns of async functions.

import { inspect, types } from "node:util";

import { Threads, isSkillThread, serveOnThread } from "./threads.js";
import { Turn, capturePrints, isStandard, runningTurn } from "./turn.js";

/** @import { Schema, Skill, SkillFunction } from "./index.d.ts" */
/** @import { Wire } from "./turn.js" */

const VERSION = 1;
const BATCH_CHARACTERS = 1 << 16;

/** @param {Record<string, Skill | SkillFunction>} given */
export function serve(given) {
  /** @type {Map<string, Skill>} */
  const skills = new Map(Object.entries(given).map(([id, it]) => [id, typeof it === "function" ? { run: it } : it]));
  if (isSkillThread) return serveOnThread(skills);
  if (process.stdin.isTTY) {
    console.error("This is a Fondaco worker. Name it under `worker` in fondaco.toml, and run: fondaco serve");
    process.exit(1);
  }
  const write = batchedOutput();
  /** @type {Wire} */
  const wire = { send: (line) => write(JSON.stringify(line)), listen() {} };
  capturePrints(wire, process.stderr.write.bind(process.stderr));

  const mayBlock = new Set([...skills].filter(([, { run }]) => !types.isAsyncFunction(run)).map(([id]) => id));
  const threads = new Threads(write, (id) => mayBlock.delete(id));
  if (mayBlock.size > 0) threads.start();
  /** @type {Map<number, Turn>} */
  const turns = new Map();

  // Node would end the process, and with it every other turn.
  process.on("unhandledRejection", (error) => {
    wire.send({ turn: runningTurn.getStore(), type: "log", text: `unhandled: ${inspect(error)}`.toWellFormed() });
  });
  forEachLine((line) => {
    if (line.type === "ping") return wire.send({ type: "pong" });
    if (line.type !== "turn") return (turns.get(line.turn) ?? threads).hear(line);
    if (mayBlock.has(line.skill)) return threads.run(line);
    const turn = new Turn(line, wire);
    turns.set(line.turn, turn);
    turn.run(skills.get(line.skill)).finally(() => turns.delete(line.turn));
  });
  wire.send({ type: "ready", version: VERSION, skills: [...skills].map(([id, skill]) => declaration(id, skill)) });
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

/** Lines go out together, once what is ready to run has. Writing to a pipe blocks, so a slow server slows us. */
function batchedOutput() {
  const write = process.stdout.write.bind(process.stdout);
  let batch = "";
  const flush = () => {
    // The first break ends any line that a child process has left open.
    if (batch) write(`${batch}\n`);
    batch = "";
  };
  process.on("exit", flush);
  return (/** @type {string} */ line) => {
    if (!batch) setImmediate(flush);
    batch += `\n${line}`;
    if (batch.length > BATCH_CHARACTERS) flush();
  };
}

/** Node's `readline` also breaks lines at U+2028, which JSON may hold. @param {(line: any) => void} hear */
function forEachLine(hear) {
  let open = "";
  process.stdin.setEncoding("utf8").on("data", (/** @type {string} */ chunk) => {
    const lines = chunk.split("\n");
    lines[0] = open + lines[0];
    open = lines.pop() ?? "";
    for (const line of lines) hear(JSON.parse(line));
  });
  process.stdin.on("end", () => process.exit());
}
