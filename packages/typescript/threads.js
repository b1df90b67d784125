// Threads for functions that may block. Each loads the program anew, and runs one turn at a time.

import { inspect } from "node:util";
import { Worker, parentPort, receiveMessageOnPort, workerData } from "node:worker_threads";

import { Turn, capturePrints, containErrors } from "./turn.js";

/** @import { Skill } from "./index.d.ts" */
/** @import { Wire } from "./turn.js" */

const MOST_THREADS = 64;
/** A thread that takes this long over a turn counts as blocked. Until all do, no other is started. */
const PATIENCE_MS = 10;
const MOST_STARTING = 2;
/** A thread that is this many characters ahead of the main one waits. */
const MOST_UNSENT = 1 << 20;
/** How long a thread has to let go of a canceled turn. */
const GRACE_MS = 2000;
/** How long a thread has to reach `serve`, on top of four times what the main one took. */
const LOAD_MS = 3000;

/** How many turns are lined up at a thread whose turns are quick, which spares a wake-up for each. */
const MOST_LINED_UP = 32;

/** The places in a thread's shared counters: characters not yet written, and the number of the next turn to begin. */
const [UNSENT, NEXT] = [0, 1];
/** What a thread's messages start with, by whether it is then done with its turn. */
const [FREE, BUSY] = ["+", "-"];

/**
 * @typedef {object} Thread
 * @property {Worker} worker
 * @property {Int32Array} shared
 * @property {{ line: any, place: number }[]} turns Those that it was given and has not ended. The first may be running.
 * @property {number} given How many it has been given.
 * @property {number} since When the first of them could begin.
 * @property {boolean} isReady
 * @property {boolean} isQuick Whether its last turn was.
 */

/** `runMain` finds the entry as `node` did, and makes it `require.main`. */
const START = `import("node:worker_threads").then(async ({ workerData: { argv } }) => {
  if (!argv[1]) throw new Error("the program is not in a file");
  process.argv = argv;
  (await import("node:module")).runMain(argv[1]);
})`;

export const isSkillThread = workerData?.fondacoShared instanceof Int32Array;

export class Threads {
  /** @type {Set<Thread>} */
  #threads = new Set();
  /** Turns that wait for a thread. @type {any[]} */
  #waiting = [];
  #willAssign = false;
  #willLookAgain = false;
  #write;
  #loadMs = LOAD_MS + 4 * performance.now();

  /** @param {(text: string) => void} write */
  constructor(write) {
    this.#write = write;
  }

  /** Lines pass between threads as text, which is quicker to copy. @param {{ turn: number, text: string }} line */
  run(line) {
    this.#waiting.push(line);
    this.#assignSoon();
  }

  /** Takes a cancel or an answer. @param {any} line */
  hear(line) {
    const holds = (/** @type {Thread} */ thread) => thread.turns.some((it) => it.line.turn === line.turn);
    const thread = [...this.#threads].find(holds);
    if (thread) this.#takeBack(thread);
    const place = this.#waiting.findIndex((it) => it.turn === line.turn);
    if (place >= 0) this.#fail(this.#waiting.splice(place, 1)[0], "canceled");
    else thread?.worker.postMessage({ lines: JSON.stringify(line) });
    if (thread && line.type === "cancel") setTimeout(() => holds(thread) && thread.worker.terminate(), GRACE_MS);
    this.#assignSoon();
  }

  start() {
    const shared = new Int32Array(new SharedArrayBuffer(8));
    const worker = new Worker(START, { eval: true, workerData: { fondacoShared: shared, argv: process.argv } });
    /** @type {Thread} */
    const thread = { worker, shared, turns: [], given: 0, since: 0, isReady: false, isQuick: false };
    /** @type {string | undefined} */
    let cause;
    this.#threads.add(thread);
    // Threads share the processors, so each one more may slow the load.
    const limit = Math.round(this.#loadMs * this.#threads.size);
    const deadline = setTimeout(() => {
      this.#lose(thread, `it did not call \`serve\` within ${limit} ms`);
      worker.terminate();
    }, limit);
    worker.once("message", () => clearTimeout(deadline));
    worker.on("message", (message) => {
      const [isFree, text] = [message[0] === FREE, message.slice(1)];
      if (text) {
        this.#write(text);
        if (Atomics.sub(shared, UNSENT, text.length) > MOST_UNSENT) Atomics.notify(shared, UNSENT);
      }
      if (isFree) {
        const now = performance.now();
        thread.turns.shift();
        [thread.isReady, thread.isQuick, thread.since] = [true, now - thread.since < PATIENCE_MS / 2, now];
        this.#assignSoon();
      }
    });
    worker.on("error", (error) => (cause = inspect(error)));
    worker.on("exit", () => {
      clearTimeout(deadline);
      this.#lose(thread, cause ?? (thread.isReady ? "its thread ended" : "it ended without calling `serve`"));
    });
  }

  /** @param {Thread} thread @param {string} cause */
  #lose(thread, cause) {
    if (!this.#threads.delete(thread)) return;
    this.#takeBack(thread);
    for (const { line } of thread.turns.splice(0)) this.#fail(line, cause);
    if (!thread.isReady) {
      const text = `a skill that is not async needs a thread, which could not load the program: ${cause}`;
      if (this.#waiting.length === 0) this.#write(JSON.stringify({ type: "log", text }));
      // Trying again for them would never end.
      for (const line of this.#waiting.splice(0)) this.#fail(line, text);
    }
    this.#assignSoon();
  }

  /** Takes back the turns that a thread has not begun, in one step that it cannot come between. @param {Thread} thread */
  #takeBack(thread) {
    const next = Atomics.exchange(thread.shared, NEXT, thread.given);
    const first = thread.turns.findIndex((it) => it.place === next);
    if (first >= 0) this.#waiting.unshift(...thread.turns.splice(first).map((it) => it.line));
  }

  #assignSoon() {
    if (this.#willAssign) return;
    this.#willAssign = true;
    setImmediate(() => {
      this.#willAssign = false;
      this.#assign();
    });
  }

  #assign() {
    const [now, threads] = [performance.now(), [...this.#threads]];
    const isBlocked = (/** @type {Thread} */ it) => it.turns.length > 0 && now - it.since > PATIENCE_MS;
    for (const thread of threads) if (thread.turns.length > 1 && isBlocked(thread)) this.#takeBack(thread);
    for (const thread of threads.filter((it) => it.isReady && it.turns.length === 0)) {
      for (const line of this.#waiting.splice(0, thread.isQuick ? MOST_LINED_UP : 1)) {
        thread.turns.push({ line, place: thread.given });
        thread.given = (thread.given + 1) | 0;
      }
      thread.since = now;
      if (thread.turns.length > 0)
        thread.worker.postMessage({
          lines: thread.turns.map((it) => it.line.text).join("\n"),
          place: thread.turns[0].place,
        });
    }
    const starting = threads.filter((it) => !it.isReady).length;
    const isAnyQuick = threads.some((it) => it.isQuick && !isBlocked(it));
    if (!isAnyQuick && starting < Math.min(MOST_STARTING, this.#waiting.length) && threads.length < MOST_THREADS)
      this.start();
    if (this.#willLookAgain || (this.#waiting.length === 0 && threads.every((it) => it.turns.length < 2))) return;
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
  const [port, shared] = [/** @type {NonNullable<typeof parentPort>} */ (parentPort), workerData.fondacoShared];
  /** @type {{ id: number, turn: Turn } | undefined} */
  let running;
  /** @param {{ lines: string, place?: number }} message `place` is the number of its first turn. */
  const hear = async ({ lines, place = 0 }) => {
    for (const [index, text] of lines.split("\n").entries()) {
      const [line, own] = [JSON.parse(text), (place + index) | 0];
      if (line.type !== "turn") {
        if (running && running.id === line.turn) running.turn.hear(line);
      } else if (Atomics.compareExchange(shared, NEXT, own, own + 1) === own) {
        running = { id: line.turn, turn: new Turn(line, wire) };
        await running.turn.run(skills.get(line.skill));
      }
    }
  };
  /** @type {Wire} */
  const wire = {
    send(line, endsTurn) {
      const text = JSON.stringify(line);
      for (let ahead; (ahead = Atomics.load(shared, UNSENT)) > MOST_UNSENT;) Atomics.wait(shared, UNSENT, ahead);
      Atomics.add(shared, UNSENT, text.length);
      port.postMessage((endsTurn ? FREE : BUSY) + text);
    },
    listen() {
      for (let received; (received = receiveMessageOnPort(port));) hear(received.message);
    },
  };
  capturePrints(wire, (text) => wire.send({ type: "log", text }));
  containErrors(wire);
  port.on("message", hear);
  port.postMessage(FREE);
}
