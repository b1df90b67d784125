// The skills that the console's tests run.
import { existsSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";

import { Ask, Fail, File, serve, skill } from "../../../packages/typescript/index.js";

const ORDER = {
  type: "object",
  required: ["drink", "cups"],
  properties: { drink: { enum: ["tea", "coffee"] }, cups: { type: "integer", minimum: 1 }, note: { type: "string" } },
};

serve({
  // It stops in the middle of its answer until the file `go` is there.
  order: skill({ description: "Takes an order.", input: ORDER }, async function* (order, turn) {
    if (!turn.saved) {
      turn.save(order);
      throw new Ask("Small or large?");
    }
    yield `${turn.saved.cups} ${turn.text} `;
    while (!existsSync("go")) await sleep(10);
    yield `${turn.saved.drink}, coming up.`;
  }),
  async *spill() {
    yield "Pouring.";
    throw new Fail("The pot is empty.");
  },
  async wait(_text, turn) {
    await sleep(600_000, undefined, { signal: turn.signal });
  },
  async *echo(text, turn) {
    yield text;
    yield new File(Buffer.from("x"), "text/html", text);
    yield { [text]: [turn.taskId, turn.contextId] };
  },
});
