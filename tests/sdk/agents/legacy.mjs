// The same as current.mjs, on the SDK's 0.3 release.
import { DefaultRequestHandler, InMemoryTaskStore } from "a2a-legacy/server";
import { UserBuilder, agentCardHandler, jsonRpcHandler, restHandler } from "a2a-legacy/server/express";
import express from "express";

const [port, mode] = process.argv.slice(2);
const card = {
  name: "javascript",
  protocolVersion: "0.3.0",
  url: `http://127.0.0.1:${port}/rpc`,
  additionalInterfaces: [{ url: `http://127.0.0.1:${port}/rest`, transport: "HTTP+JSON" }],
  capabilities: { streaming: mode === "streaming" },
};
const end = (bus, ids, state, message) => {
  bus.publish({ kind: "status-update", ...ids, status: { state, message }, final: true });
  bus.finished();
};

const executor = {
  async execute({ taskId, contextId, userMessage }, bus) {
    const [ids, text] = [{ taskId, contextId }, userMessage.parts[0].text];
    bus.publish({ kind: "task", id: taskId, contextId, status: { state: "working" } });
    if (text === "ask") {
      const parts = [{ kind: "text", text: "Size?" }];
      return end(bus, ids, "input-required", { kind: "message", messageId: "q", role: "agent", parts });
    }
    for (const [index, chunk] of [text, ", twice"].entries()) {
      const artifact = { artifactId: "a", parts: [{ kind: "text", text: chunk }] };
      bus.publish({ kind: "artifact-update", ...ids, artifact, append: index > 0 });
    }
    end(bus, ids, "completed");
  },
  async cancelTask(taskId, bus) {
    end(bus, { taskId }, "canceled");
  },
};

const requestHandler = new DefaultRequestHandler(card, new InMemoryTaskStore(), executor);
const options = { requestHandler, userBuilder: UserBuilder.noAuthentication };
express()
  .use("/.well-known/agent-card.json", agentCardHandler({ agentCardProvider: requestHandler }))
  .use("/rpc", jsonRpcHandler(options))
  .use("/rest", restHandler(options))
  .listen(Number(port), "127.0.0.1");
