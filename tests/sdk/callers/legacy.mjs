// The same as current.mjs, with the SDK's 0.3 release.
import { ClientFactory, JsonRpcTransportFactory, RestTransportFactory } from "a2a-legacy/client";

const [url, binding] = process.argv.slice(2);
const transport = binding === "JSONRPC" ? new JsonRpcTransportFactory() : new RestTransportFactory();
const client = await new ClientFactory({ transports: [transport] }).createFromUrl(url);
const request = (text, taskId) => ({
  message: { kind: "message", messageId: crypto.randomUUID(), role: "user", parts: [{ kind: "text", text }], taskId },
});

const sent = await client.sendMessage(request("say héllo"));
const streamed = [];
for await (const event of client.sendMessageStream(request("count 3"))) {
  if (event.kind === "artifact-update") streamed.push(event.artifact.parts[0].text);
}
const asked = await client.sendMessage(request("save blue; ask Size?"));
const answered = await client.sendMessage(request("saved", asked.id));
const pushNotificationConfig = { id: "hook", url: `${url}/unused` };
const webhook = await client.setTaskPushNotificationConfig({ taskId: sent.id, pushNotificationConfig });
const paused = await client.sendMessage(request("ask Well?"));
await client.cancelTask({ id: paused.id });
const canceled = await client.getTask({ id: paused.id });
console.log(
  JSON.stringify({
    sent: sent.artifacts[0].parts[0].text,
    streamed,
    asked: asked.status.message.parts[0].text,
    answered: answered.artifacts[0].parts[0].text,
    webhook: webhook.pushNotificationConfig.id,
    canceled: canceled.status.state === "canceled",
  }),
);
