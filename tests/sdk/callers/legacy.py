"""The same as current.py, with the SDK's 0.3 release."""

import asyncio
import json
import sys
import uuid

from a2a import types
from a2a.client import ClientConfig, ClientFactory


async def main(url, binding):
    async def connect(streaming):
        return await ClientFactory.connect(url, ClientConfig(streaming=streaming, supported_transports=[binding]))

    async def send(client, text, **fields):
        parts = [types.Part(types.TextPart(text=text))]
        message = types.Message(message_id=str(uuid.uuid4()), role=types.Role.user, parts=parts, **fields)
        return [task async for task, _ in client.send_message(message)][-1]

    client, streamer = await connect(False), await connect(True)
    sent = await send(client, "say héllo")
    streamed = await send(streamer, "count 3")
    asked = await send(client, "save blue; ask Size?")
    answered = await send(client, "saved", task_id=asked.id)
    hook = types.PushNotificationConfig(id="hook", url=f"{url}/unused")
    config = types.TaskPushNotificationConfig(task_id=sent.id, push_notification_config=hook)
    webhook = await client.set_task_callback(config)
    paused = await send(client, "ask Well?")
    await client.cancel_task(types.TaskIdParams(id=paused.id))
    canceled = await client.get_task(types.TaskQueryParams(id=paused.id))
    seen = {
        "sent": sent.artifacts[0].parts[0].root.text,
        "streamed": [part.root.text for part in streamed.artifacts[0].parts],
        "asked": asked.status.message.parts[0].root.text,
        "answered": answered.artifacts[0].parts[0].root.text,
        "webhook": webhook.push_notification_config.id,
        "canceled": canceled.status.state == types.TaskState.canceled,
    }
    print(json.dumps(seen))


asyncio.run(main(*sys.argv[1:]))
