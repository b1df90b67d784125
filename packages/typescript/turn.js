// Running one turn, on whichever thread. index.d.ts documents what a skill sees of it.

import { AsyncLocalStorage } from "node:async_hooks";
import { inspect } from "node:util";

import { Reply, readArtifact, readBlob, readMessage, writeArtifact, writeContent } from "./content.js";

/** @import { Artifact, Message, Skill, StandardSchema, Turn as PublicTurn } from "./index.d.ts" */

/**
 * How a thread reaches the server.
 * @typedef {object} Wire
 * @property {(line: object, endsTurn?: boolean) => void} send
 * @property {() => void} listen Takes in what has come, for a function that gives the event loop no chance to.
 */

/**
 * The turn that the running code belongs to. `fail` says whether the error came in time to be the turn's outcome.
 * @type {AsyncLocalStorage<{ id: number, fail: (error: unknown) => boolean }>}
 */
const runningTurn = new AsyncLocalStorage();

/** What canceled turns throw. @type {WeakSet<object>} */
const abortReasons = new WeakSet();

class Stop extends Error {
  kind = "fail";

  /** @param {unknown} content */
  constructor(content) {
    super(typeof content === "string" ? content : undefined);
    this.content = content;
  }
}

export class Fail extends Stop {}

export class Ask extends Stop {
  kind = "ask";
}

export class AskForAuth extends Stop {
  kind = "askForAuth";
}

export class Reject extends Stop {
  kind = "reject";
}

export class CallError extends Error {
  /** @param {{ code: string, message: string, limit: { code: string, details?: unknown } | null }} error */
  constructor({ code, message, limit }) {
    super(message);
    this.code = code;
    this.limit = limit ?? undefined;
  }
}

/** @implements {PublicTurn} */
export class Turn {
  #line;
  #wire;
  #isCanceled = false;
  /** @type {AbortController | undefined} */
  #aborter;
  /** @type {((value: any) => void)[]} */
  #waiting = [];
  /** @type {{ saved?: unknown }} */
  #kept = {};

  /** @param {any} line @param {Wire} wire */
  constructor(line, wire) {
    this.#line = line;
    this.#wire = wire;
    this.message = readMessage(line.message);
    this.number = line.number;
    /** @type {Message[]} */
    this.history = line.history.map(readMessage);
    this.saved = line.saved;
    this.caller = line.caller;
    this.receipt = line.receipt;
    this.conversation = line.conversation;
    this.key = line.key;
    this.taskId = line.message.taskId;
    this.contextId = line.message.contextId;
    this.requestMetadata = line.metadata;
    this.acceptedOutputModes = line.acceptedOutputModes;
    this.extensions = line.extensions;
  }

  get text() {
    return this.message.text;
  }

  get canceled() {
    this.#wire.listen();
    return this.#isCanceled;
  }

  get signal() {
    this.#aborter ??= new AbortController();
    if (this.#isCanceled) this.#abort();
    return this.#aborter.signal;
  }

  /** @param {unknown} chunk */
  write(chunk) {
    this.#send("write", writeContent(chunk));
  }

  /** @param {Artifact} chunk */
  append(chunk, last = false) {
    this.#send("append", { artifact: writeArtifact(chunk), last });
  }

  /** @param {Artifact} artifact */
  put(artifact) {
    this.#send("put", { artifact: writeArtifact(artifact) });
  }

  /** @param {unknown} note */
  progress(note) {
    this.#send("progress", writeContent(note));
  }

  /**
   * @param {string} unit
   * @param {number} count
   */
  reportUsage(unit, count) {
    if (!Number.isSafeInteger(count) || count < 0) throw new RangeError("a count of usage is a whole number, from 0");
    this.#send("usage", { unit, count });
  }

  /** @param {unknown} state */
  save(state) {
    this.saved = this.#kept.saved = JSON.parse(JSON.stringify(state) ?? "null");
  }

  async contextHistory() {
    return (await this.#request("contextHistory")).map(readMessage);
  }

  async artifacts() {
    return (await this.#request("artifacts")).map(readArtifact);
  }

  /** @param {string} remote @param {unknown} input @param {{ signal?: AbortSignal }} options */
  async call(remote, input, { signal } = {}) {
    signal?.throwIfAborted();
    const request = this.#waiting.length;
    const drop = () => {
      this.#wire.send({ turn: this.#line.turn, type: "dropCall", request });
      this.#waiting[request]({});
    };
    signal?.addEventListener("abort", drop);
    const answer = await this.#request("call", { name: remote, input }).finally(() =>
      signal?.removeEventListener("abort", drop),
    );
    signal?.throwIfAborted();
    if (answer.error) throw new CallError(answer.error);
    return answer.output;
  }

  /** @param {string} name @param {unknown} input @param {string} decision @param {number | string} cost */
  markStep(name, input, decision, cost = 0) {
    if (!(Number(String(cost).replace(/^\$/, "")) >= 0)) throw new RangeError("a cost is a number of dollars, from 0");
    this.#send("step", { name, input, decision, cost: typeof cost === "number" ? cost.toFixed(12) : cost });
  }

  async allowance() {
    const { budget, seconds } = await this.#request("allowance");
    return { budget: budget === null ? undefined : Number(budget), seconds: seconds ?? undefined };
  }

  /** Takes a cancel or an answer. @param {any} line */
  hear(line) {
    if (line.type === "answer") this.#waiting[line.request]?.(line.value);
    if (line.type === "cancel") this.#cancel();
  }

  #cancel() {
    this.#isCanceled = true;
    this.#abort();
    for (const answer of this.#waiting) answer(null);
  }

  #abort() {
    this.#aborter?.abort();
    if (this.#aborter) abortReasons.add(this.#aborter.signal.reason);
  }

  /** Runs the skill's function and ends the turn. @param {Skill | undefined} skill */
  async run(skill) {
    /** @param {string} type @param {object} fields */
    const end = (type, fields) => this.#wire.send({ turn: this.#line.turn, type, ...fields }, true);
    try {
      try {
        const result = await this.#outcome(skill);
        if (result instanceof Reply) end("reply", writeContent(result.content));
        else end("complete", result === undefined || result === null ? {} : writeContent(result));
      } catch (error) {
        if (error instanceof CallError && error.limit) return end("error", { limit: error.limit });
        if (!(error instanceof Stop)) throw error;
        end(error.kind, { ...writeContent(error.content), ...this.#kept });
      }
    } catch (error) {
      end("error", { text: inspect(error).toWellFormed() });
    }
  }

  /** The function's result, unless one of its callbacks throws first. @param {Skill | undefined} skill */
  #outcome(skill) {
    return new Promise((resolve, reject) => {
      let isOver = false;
      /** @param {unknown} error */
      const fail = (error) => {
        if (isOver) return false;
        isOver = true;
        reject(error);
        // The function is still running, and nobody wants its work.
        const wasWanted = !this.#isCanceled;
        this.#cancel();
        return wasWanted;
      };
      const called = runningTurn.run({ id: this.#line.turn, fail }, () => this.#call(skill));
      called.then(resolve, reject).then(() => (isOver = true));
    });
  }

  /** @param {Skill | undefined} skill */
  async #call(skill) {
    if (!skill) throw new Error(`this worker has no skill ${this.#line.skill}`);
    let input = "input" in this.#line ? this.#line.input : this.text;
    if (isStandard(skill.input)) input = await validated(skill.input, input);
    /** @type {any} */
    let result = await skill.run(input, this);
    const values = result?.[Symbol.asyncIterator]?.() ?? (typeof result?.next === "function" ? result : undefined);
    if (values) result = await this.#drain(values);
    return result instanceof Blob ? readBlob(result) : result;
  }

  /** Streams what a generator yields, and gives what it returns. @param {Iterator<unknown> | AsyncIterator<unknown>} values */
  async #drain(values) {
    try {
      for (let since = performance.now(); ;) {
        const { value, done } = await values.next();
        if (done) return value;
        if (value instanceof Reply) {
          await values.return?.();
          return value;
        }
        if (value instanceof Blob) this.write(await readBlob(value));
        else if (value !== undefined && value !== null && value !== "") this.write(value);
        else this.#throwIfCanceled();
        // One that never waits would keep the event loop to itself.
        if (performance.now() - since > 2) {
          await new Promise(setImmediate);
          since = performance.now();
        }
      }
    } catch (error) {
      await values.return?.();
      throw error;
    }
  }

  #throwIfCanceled() {
    if (this.canceled) throw this.signal.reason;
  }

  /** @param {string} type @param {object} fields */
  #send(type, fields) {
    this.#throwIfCanceled();
    this.#wire.send({ turn: this.#line.turn, type, ...fields });
  }

  /** @param {string} type @param {object} fields @returns {Promise<any>} */
  async #request(type, fields = {}) {
    const answer = new Promise((resolve) => this.#waiting.push(resolve));
    this.#send(type, { request: this.#waiting.length - 1, ...fields });
    const value = await answer;
    this.#throwIfCanceled();
    if (value === null) throw new Error("the server could not read its store");
    return value;
  }
}

/** @param {unknown} schema @returns {schema is StandardSchema} */
export function isStandard(schema) {
  return Object(schema)["~standard"] !== undefined;
}

/** The JSON Schema has passed, but a library's own checks and defaults can say more. @param {StandardSchema} schema @param {unknown} input */
async function validated(schema, input) {
  const { value, issues } = await schema["~standard"].validate(input);
  if (!issues) return value;
  /** @param {{ path?: any[], message: string }} issue */
  const describe = ({ path = [], message }) => `${["input", ...path.map((it) => it.key ?? it)].join(".")}: ${message}`;
  throw new Reject(issues.map(describe).join("; "));
}

/** Has an error that nothing catches fail only its own turn. Node would end the thread, and all on it. @param {Wire} wire */
export function containErrors(wire) {
  /** @param {any} error */
  const contain = (error) => {
    // Node's own functions wrap the reason of a signal.
    if (abortReasons.has(error) || abortReasons.has(error?.cause)) return;
    const turn = runningTurn.getStore();
    if (!turn?.fail(error))
      wire.send({ turn: turn?.id, type: "log", text: `uncaught: ${inspect(error)}`.toWellFormed() });
  };
  process.on("uncaughtException", contain).on("unhandledRejection", contain);
}

/** Has what a turn prints logged with its task, and the rest passed to `otherwise`. @param {Wire} wire @param {(text: string) => void} otherwise */
export function capturePrints(wire, otherwise) {
  /** @param {string | Uint8Array} chunk @param {unknown[]} rest */
  const write = (chunk, ...rest) => {
    const [turn, text] = [runningTurn.getStore()?.id, Buffer.from(chunk).toString()];
    if (turn) wire.send({ turn, type: "log", text });
    else otherwise(text);
    const done = rest.at(-1);
    if (typeof done === "function") process.nextTick(done);
    return true;
  };
  process.stdout.write = process.stderr.write = write;
}
