// An agent on the official JavaScript SDK. Usage: current.mjs PORT streaming|plain
import { AgentCard, Task, TaskArtifactUpdateEvent, TaskStatusUpdateEvent } from "a2a-current";
import { AgentEvent, DefaultRequestHandler, InMemoryTaskStore } from "a2a-current/server";
import { UserBuilder, agentCardHandler, jsonRpcHandler, restHandler } from "a2a-current/server/express";
import express from "express";

const [port, mode] = process.argv.slice(2);
const served = (protocolBinding, path) => ({ url: `http://127.0.0.1:${port}${path}`, protocolBinding, protocolVersion: "1.0" });
const card = AgentCard.fromJSON({
  name: "javascript",
  supportedInterfaces: [served("JSONRPC", "/rpc"), served("HTTP+JSON", "/rest")],
  capabilities: { streaming: mode === "streaming" },
});
const end = (bus, ids, state, message) => {
  bus.publish(AgentEvent.statusUpdate(TaskStatusUpdateEvent.fromJSON({ ...ids, status: { state, message } })));
  bus.finished();
};

const executor = {
  async execute({ taskId, contextId, userMessage }, bus) {
    const [ids, text] = [{ taskId, contextId }, userMessage.parts[0].content.value];
    bus.publish(AgentEvent.task(Task.fromJSON({ id: taskId, contextId, status: { state: "TASK_STATE_WORKING" } })));
    if (text === "ask") {
      return end(bus, ids, "TASK_STATE_INPUT_REQUIRED", { messageId: "q", role: "ROLE_AGENT", parts: [{ text: "Size?" }] });
    }
    for (const [index, chunk] of [text, ", twice"].entries()) {
      const artifact = { artifactId: "a", parts: [{ text: chunk }] };
      bus.publish(AgentEvent.artifactUpdate(TaskArtifactUpdateEvent.fromJSON({ ...ids, artifact, append: index > 0 })));
    }
    end(bus, ids, "TASK_STATE_COMPLETED");
  },
  async cancelTask(taskId, bus) {
    end(bus, { taskId }, "TASK_STATE_CANCELED");
  },
};

const requestHandler = new DefaultRequestHandler(card, new InMemoryTaskStore(), executor);
const options = { requestHandler, userBuilder: UserBuilder.noAuthentication };
express()
  .use("/.well-known/agent-card.json", agentCardHandler({ agentCardProvider: requestHandler }))
  .use("/rpc", jsonRpcHandler(options))
  .use("/rest", restHandler(options))
  .listen(Number(port), "127.0.0.1");
