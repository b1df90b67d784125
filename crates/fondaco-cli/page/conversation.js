// A call from the console: its streamed answer, and replies to its questions.

/** @import { Call } from "./command.js" */
/** @import { Part, Streamed, WireArtifact, WirePart, WireStatus } from "./types.d.ts" */
import { href, request, shared, wordsOf } from "./api.js";
import { fondacoCall, rpcOf } from "./command.js";
import { h, show } from "./dom.js";
import { inputFields } from "./form.js";
import { badge, card, command, notice } from "./parts.js";
import { Timeline } from "./timeline.js";

/** @param {string} text */
function unwrapped(text) {
  const said = text.trimStart().startsWith("{") ? JSON.parse(text) : { error: { message: text } };
  if (said.error) throw new Error(said.error.message ?? said.error);
  return said.result ?? said;
}

/** Reads a path of the server, or posts a JSON-RPC call to it. @param {string} path @param {AbortSignal} signal */
function relay(path, signal, call = "null") {
  return request(
    "relay",
    signal,
    `${JSON.stringify({ path, token: shared.callerToken }).slice(0, -1)},"call":${call}}`,
  );
}

/** @param {string} path @param {AbortSignal} signal @param {string} [method] @returns {Promise<any>} */
export async function askServer(path, signal, method) {
  const call = method && JSON.stringify({ jsonrpc: "2.0", id: 1, method, params: {} });
  return unwrapped(await (await relay(path, signal, call)).text());
}

/** Our server puts each event's data on one line. @param {Response} response @returns {AsyncGenerator<Streamed>} */
async function* eventsOf(response) {
  if (response.headers.get("content-type") !== "text/event-stream" || !response.body)
    return yield unwrapped(await response.text());
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let chunk = await reader.read(); !chunk.done; chunk = await reader.read()) {
    const lines = (rest + chunk.value).split("\n");
    rest = lines.pop() ?? "";
    for (const line of lines) if (line.startsWith("data:")) yield unwrapped(line.slice("data:".length));
  }
}

/** @param {WirePart} part @returns {Part} */
function partOf({ data, raw, ...rest }) {
  return {
    ...rest,
    data: JSON.stringify(data),
    bytes: raw === undefined ? raw : Math.floor(raw.replace(/=+$/, "").length * 0.75),
  };
}

/** @param {string} task */
async function executionId(task) {
  const digest = new DataView(await crypto.subtle.digest("SHA-256", new TextEncoder().encode(task)));
  return digest.getBigUint64(0).toString(16).padStart(16, "0");
}

export class Conversation {
  #timeline = new Timeline();
  #standing = h("span", { role: "status" });
  #link = h("span");
  #next = h("div", { class: "next stack" });
  element = card(["Answer", this.#standing], this.#link, this.#timeline.element, this.#next);
  #state = "";
  /** @type {string | undefined} */
  #task;
  #path;
  #signal;

  /** @param {string} path The agent's. @param {AbortSignal} signal */
  constructor(path, signal) {
    this.#path = path;
    this.#signal = signal;
  }

  /** @param {Call} call */
  async send(call) {
    const { input } = call;
    this.#timeline.add({
      kind: "caller",
      at: new Date().toISOString(),
      parts: ["json" in input ? { data: input.json } : input],
    });
    show(this.#next);
    /** @type {string | null} */
    let fault = null;
    try {
      const response = await relay(`${this.#path}/a2a`, this.#signal, rpcOf(call, crypto.randomUUID()));
      for await (const event of eventsOf(response)) await this.#take(event, Boolean(call.task));
      if (["submitted", "working"].includes(this.#state))
        fault = "The stream has ended, and the task goes on. Open it to follow it.";
    } catch (error) {
      fault = wordsOf(error);
    }
    show(
      this.#next,
      fault && notice(fault, "bad"),
      this.#state.endsWith("-required") && this.#answering({ ...call, task: this.#task }),
    );
    this.#next.querySelector("textarea")?.focus();
  }

  /** @param {Streamed} event @param {boolean} isReply */
  async #take({ task, message, statusUpdate, artifactUpdate }, isReply) {
    if (task) {
      this.#task = task.id;
      show(this.#link, h("a", { href: href(`tasks/${await executionId(task.id)}`) }, "Open the task"));
      if (!isReply) task.artifacts?.forEach((artifact) => this.#output(artifact));
    }
    if (artifactUpdate) this.#output(artifactUpdate.artifact, artifactUpdate.append);
    const status = (task ?? statusUpdate)?.status ?? (message && { state: "TASK_STATE_COMPLETED", message });
    if (status) this.#status(status);
  }

  /** @param {WireArtifact} artifact @param {boolean} [append] */
  #output({ artifactId: id, name, parts }, append) {
    this.#timeline.add({ kind: "artifact", id, name, append, parts: parts.map(partOf) });
  }

  /** @param {WireStatus} status */
  #status({ state, timestamp: at, message }) {
    const said = message?.metadata ?? {};
    this.#state = state.replace("TASK_STATE_", "").toLowerCase().replace("_", "-");
    if (said["x402.payment.required"]) this.#state = "payment-required";
    if (said["x402.fulfillment.error"]) this.#state = "failed";
    show(this.#standing, badge(this.#state));
    if (!message?.parts || this.#state === "submitted") return;
    const isOfPayment = "x402.payment.status" in said && this.#state !== "input-required";
    const offer = said["x402.payment.required"];
    const metadata = offer ? { data: JSON.stringify(offer) } : null;
    this.#timeline.add({ kind: isOfPayment ? "payment" : "agent", at, parts: message.parts.map(partOf), metadata });
  }

  /** @param {Call} call */
  #answering(call) {
    if (this.#state === "payment-required") {
      const again = h(
        "button",
        { onclick: () => this.send({ ...call, input: { text: "Try the balance again." } }) },
        "Try the balance again",
      );
      return [
        h(
          "p",
          {},
          "The console holds no wallet. Give this caller a balance with ",
          h("code", {}, "fondaco ledger grant"),
          ", or make the call with a wallet:",
        ),
        command(fondacoCall({ ...call, task: undefined }).replace("fondaco call", "fondaco call --wallet wallet.toml")),
        call.needsToken && h("div", { class: "row" }, again),
      ];
    }
    const { element, read } = inputFields(undefined, "Your reply");
    const submit = (/** @type {Event} */ event) => {
      event.preventDefault();
      void this.send({ ...call, input: read() });
    };
    return h(
      "form",
      { class: "stack", onsubmit: submit },
      element,
      h("div", { class: "row" }, h("button", { class: "primary" }, "Reply")),
    );
  }
}
