// Threads for functions that may block. Each loads the program anew, and runs one turn at a time.

import { createRequire } from "node:module";
import { pathToFileURL } from "node:url";
import { inspect } from "node:util";
import { Worker, parentPort, receiveMessageOnPort, workerData } from "node:worker_threads";

import { Turn, capturePrints } from "./turn.js";

/** @import { Skill } from "./index.d.ts" */
/** @import { Wire } from "./turn.js" */

const MOST_THREADS = 64;
/** A turn waits this long for a thread before another is started, so quick functions share one. */
const PATIENCE_MS = 10;
const MOST_STARTING = 2;
/** A thread that is this many characters ahead of the main one waits. */
const MOST_UNSENT = 1 << 20;
/** How long a thread has to let go of a canceled turn. */
const GRACE_MS = 2000;

/** @typedef {{ worker: Worker, isReady: boolean, line?: any, since: number }} Thread */

const START = `import("node:worker_threads").then(async ({ workerData: { argv, entry, loader } }) => {
  process.argv = argv;
  if (loader) (await import(loader)).register();
  await import(entry);
})`;

/** What a thread needs to load the program. tsx, which Node.js 20 needs for TypeScript, sets up only the main thread. */
function program() {
  const tsx = process.execArgv.find((argument) => /(^|[=/])tsx($|\/)/.test(argument));
  const beside = tsx?.startsWith("/") || tsx?.startsWith("file:") ? tsx : process.argv[1];
  const loader =
    tsx &&
    pathToFileURL(
      createRequire(beside)
        .resolve("tsx/esm/api")
        .replace(/\.cjs$/, ".mjs"),
    ).href;
  return { argv: process.argv, entry: pathToFileURL(process.argv[1]).href, loader };
}

export const isSkillThread = workerData?.fondacoUnsent instanceof Int32Array;

export class Threads {
  /** @type {Set<Thread>} */
  #threads = new Set();
  /** Turns that wait for a thread. @type {{ line: any, since: number }[]} */
  #waiting = [];
  #willLookAgain = false;
  #write;
  #onAsync;

  /** @param {(text: string) => void} write @param {(skill: string) => void} onAsync */
  constructor(write, onAsync) {
    this.#write = write;
    this.#onAsync = onAsync;
  }

  /** @param {any} line */
  run(line) {
    this.#waiting.push({ line, since: performance.now() });
    this.#assign();
  }

  /** Takes a cancel or an answer. @param {any} line */
  hear(line) {
    const place = this.#waiting.findIndex((it) => it.line.turn === line.turn);
    if (place >= 0) this.#fail(this.#waiting.splice(place, 1)[0].line, "canceled");
    const thread = [...this.#threads].find((it) => it.line?.turn === line.turn);
    thread?.worker.postMessage(line);
    if (thread && line.type === "cancel") {
      setTimeout(() => thread.line?.turn === line.turn && thread.worker.terminate(), GRACE_MS);
    }
  }

  start() {
    const unsent = new Int32Array(new SharedArrayBuffer(4));
    const worker = new Worker(START, { eval: true, workerData: { fondacoUnsent: unsent, ...program() } });
    /** @type {Thread} */
    const thread = { worker, isReady: false, since: 0 };
    let cause = "its thread ended";
    this.#threads.add(thread);
    worker.on("message", ({ text, isFree, asyncSkill }) => {
      if (asyncSkill) this.#onAsync(asyncSkill);
      if (text) {
        this.#write(text);
        if (Atomics.sub(unsent, 0, text.length) > MOST_UNSENT) Atomics.notify(unsent, 0);
      }
      if (isFree) {
        [thread.isReady, thread.line] = [true, undefined];
        this.#assign();
      }
    });
    worker.on("error", (error) => (cause = inspect(error)));
    worker.on("exit", () => {
      this.#threads.delete(thread);
      if (thread.line) this.#fail(thread.line, cause);
      // The program cannot be loaded a second time, so trying again would never end.
      if (!thread.isReady)
        for (const { line } of this.#waiting.splice(0)) this.#fail(line, `no thread starts: ${cause}`);
      thread.line = undefined;
      this.#assign();
    });
  }

  #assign() {
    const now = performance.now();
    let [starting, isAnyQuick] = [0, false];
    for (const thread of this.#threads) {
      if (thread.isReady && !thread.line && this.#waiting.length > 0) {
        [thread.line, thread.since] = [this.#waiting.shift()?.line, now];
        thread.worker.postMessage(thread.line);
      }
      starting += Number(!thread.isReady);
      isAnyQuick ||= thread.isReady && now - thread.since < PATIENCE_MS;
    }
    if (this.#waiting.length === 0) return;
    const isLate = !isAnyQuick || now - this.#waiting[0].since > 10 * PATIENCE_MS;
    if (isLate && starting < Math.min(MOST_STARTING, this.#waiting.length) && this.#threads.size < MOST_THREADS)
      this.start();
    if (this.#willLookAgain) return;
    this.#willLookAgain = true;
    setTimeout(() => {
      this.#willLookAgain = false;
      this.#assign();
    }, PATIENCE_MS);
  }

  /** @param {any} line @param {string} text */
  #fail({ turn }, text) {
    this.#write(JSON.stringify({ turn, type: "error", text }));
  }
}

/** What `serve` does on such a thread. @param {Map<string, Skill>} skills */
export function serveOnThread(skills) {
  const [port, unsent] = [/** @type {NonNullable<typeof parentPort>} */ (parentPort), workerData.fondacoUnsent];
  /** @type {{ id: number, turn: Turn } | undefined} */
  let running;
  /** @param {any} line */
  const hear = (line) => {
    if (line.type !== "turn") return running && running.id === line.turn && running.turn.hear(line);
    running = { id: line.turn, turn: new Turn(line, wire) };
    return running.turn.run(skills.get(line.skill), () => port.postMessage({ asyncSkill: line.skill }));
  };
  /** @type {Wire} */
  const wire = {
    send(line, endsTurn) {
      const text = JSON.stringify(line);
      for (let ahead; (ahead = Atomics.load(unsent, 0)) > MOST_UNSENT;) Atomics.wait(unsent, 0, ahead);
      Atomics.add(unsent, 0, text.length);
      port.postMessage({ text, isFree: endsTurn });
    },
    listen() {
      for (let received; (received = receiveMessageOnPort(port));) hear(received.message);
    },
  };
  capturePrints(wire, (text) => wire.send({ type: "log", text }));
  port.on("message", hear);
  port.postMessage({ isFree: true });
}
