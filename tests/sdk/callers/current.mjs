// Calls the scripted agent with the official JavaScript SDK, and prints what it saw. Usage: current.mjs URL BINDING
import { SendMessageRequest, TaskState } from "a2a-current";
import { ClientFactory, JsonRpcTransportFactory, RestTransportFactory } from "a2a-current/client";

const [url, binding] = process.argv.slice(2);
const transport = binding === "JSONRPC" ? new JsonRpcTransportFactory() : new RestTransportFactory();
const client = await new ClientFactory({ transports: [transport] }).createFromUrl(url);
const request = (text, taskId) =>
  SendMessageRequest.fromJSON({ message: { messageId: crypto.randomUUID(), role: "ROLE_USER", parts: [{ text }], taskId } });
const textOf = (holder) => holder.parts[0].content.value;

const sent = await client.sendMessage(request("say héllo"));
const streamed = [];
for await (const { payload } of client.sendMessageStream(request("count 3"))) {
  if (payload.$case === "artifactUpdate") streamed.push(textOf(payload.value.artifact));
}
const asked = await client.sendMessage(request("save blue; ask Size?"));
const answered = await client.sendMessage(request("saved", asked.id));
const webhook = await client.createTaskPushNotificationConfig({ taskId: sent.id, id: "hook", url: `${url}/unused` });
const paused = await client.sendMessage(request("ask Well?"));
await client.cancelTask({ id: paused.id });
const canceled = await client.getTask({ id: paused.id });
console.log(
  JSON.stringify({
    sent: textOf(sent.artifacts[0]),
    streamed,
    asked: textOf(asked.status.message),
    answered: textOf(answered.artifacts[0]),
    webhook: webhook.id,
    canceled: canceled.status.state === TaskState.TASK_STATE_CANCELED,
  }),
);
