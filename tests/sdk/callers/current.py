"""Calls the scripted agent with the official Python SDK, and prints what it saw. Usage: current.py URL BINDING"""

import asyncio
import json
import sys
import uuid

import grpc
from a2a import types
from a2a.client import ClientConfig, create_client


async def main(url, binding):
    async def connect(streaming):
        config = ClientConfig(streaming, supported_protocol_bindings=[binding])
        config.grpc_channel_factory = grpc.aio.insecure_channel
        return await create_client(url, config)

    async def send(client, text, **fields):
        parts = [types.Part(text=text)]
        message = types.Message(message_id=str(uuid.uuid4()), role=types.Role.ROLE_USER, parts=parts, **fields)
        return [event async for event in client.send_message(types.SendMessageRequest(message=message))]

    async with await connect(False) as client, await connect(True) as streamer:
        sent = (await send(client, "say héllo"))[0].task
        events = await send(streamer, "count 3")
        asked = (await send(client, "save blue; ask Size?"))[0].task
        answered = (await send(client, "saved", task_id=asked.id))[0].task
        config = types.TaskPushNotificationConfig(task_id=sent.id, id="hook", url=f"{url}/unused")
        webhook = await client.create_task_push_notification_config(config)
        paused = (await send(client, "ask Well?"))[0].task
        await client.cancel_task(types.CancelTaskRequest(id=paused.id))
        canceled = await client.get_task(types.GetTaskRequest(id=paused.id))
    seen = {
        "sent": sent.artifacts[0].parts[0].text,
        "streamed": [part.text for event in events for part in event.artifact_update.artifact.parts],
        "asked": asked.status.message.parts[0].text,
        "answered": answered.artifacts[0].parts[0].text,
        "webhook": webhook.id,
        "canceled": canceled.status.state == types.TaskState.TASK_STATE_CANCELED,
    }
    print(json.dumps(seen))


asyncio.run(main(*sys.argv[1:]))
