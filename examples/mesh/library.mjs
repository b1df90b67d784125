// The third server. The topic "again" makes it ask the desk, which is a loop, and "forever" makes it never answer.
import { setTimeout } from "node:timers/promises";
import { serve } from "../../packages/typescript/index.js";

serve({
  async look(topic, turn) {
    if (topic === "again") return turn.call("desk", topic);
    if (topic === "forever") await setTimeout(600_000, undefined, { signal: turn.signal });
    turn.markStep("summarise", topic, `answer:${topic.length}`, "$0.025");
    return `All about ${topic}.`;
  },
});
