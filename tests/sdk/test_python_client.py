"""The official Python client against the command that the README gives."""

import asyncio
import re
import shlex
import uuid

import httpx
import pytest
from a2a.client import ClientConfig, create_client
from a2a.types import (
    CancelTaskRequest,
    GetTaskRequest,
    ListTasksRequest,
    Message,
    Part,
    Role,
    SendMessageRequest,
    SubscribeToTaskRequest,
    TaskNotCancelableError,
    TaskNotFoundError,
    TaskState,
)
from servers import ROOT, served

README_COMMAND = shlex.split(re.search(r"^cargo run .*serve.*$", (ROOT / "README.md").read_text(), re.M)[0])


async def connect(url, streaming=True):
    http = httpx.AsyncClient(timeout=60, trust_env=False)
    return await create_client(url, ClientConfig(streaming=streaming, httpx_client=http))


async def send(client, part, **fields):
    message = Message(message_id=str(uuid.uuid4()), role=Role.ROLE_USER, parts=[part], **fields)
    return [event async for event in client.send_message(SendMessageRequest(message=message))]


def test_a_large_document_is_answered_as_a_stream_and_survives_a_restart(tmp_path):
    command = [*README_COMMAND, "--listen", "127.0.0.1:0", "--store", tmp_path / "tasks.db"]
    document = ("Pepper and silk and più pepper and glass.\n" * 150_000).encode()
    expected = "1200000 words\n450000 and\n300000 pepper\n150000 silk\n150000 più\n150000 glass\n"
    assert len(document) > 6_000_000

    async def scenario():
        with served(command) as url:
            async with await connect(url) as client:
                events = await send(client, Part(raw=document, filename="cargo.txt", media_type="text/plain"))
                chunks = [part.text for event in events for part in event.artifact_update.artifact.parts]
                assert "".join(chunks) == expected
                assert events[-1].status_update.status.state == TaskState.TASK_STATE_COMPLETED
                before = await client.get_task(GetTaskRequest(id=events[0].task.id))
        with served(command) as url:
            async with await connect(url) as client:
                after = await client.get_task(GetTaskRequest(id=before.id))
        assert after == before
        assert [part.text for part in after.artifacts[0].parts] == chunks
        assert after.history[0].parts[0].raw == document

    asyncio.run(scenario())


def test_turns_lists_subscriptions_cancels_and_errors(tmp_path):
    async def scenario(url):
        async with await connect(url, streaming=False) as client, await connect(url) as streamer:
            task = (await send(client, Part(text="tea")))[0].task
            assert task.status.state == TaskState.TASK_STATE_INPUT_REQUIRED
            task = (await send(client, Part(text="small"), task_id=task.id))[0].task
            assert task.artifacts[0].parts[0].text == "One small tea, coming up."

            second = (await send(client, Part(text="cocoa"), context_id=task.context_id))[0].task
            listed = await client.list_tasks(ListTasksRequest(context_id=task.context_id))
            assert [each.id for each in listed.tasks] == [second.id, task.id]

            events = streamer.subscribe(SubscribeToTaskRequest(id=second.id))
            assert (await anext(events)).task == second
            await client.cancel_task(CancelTaskRequest(id=second.id))
            assert [event.status_update.status.state async for event in events] == [TaskState.TASK_STATE_CANCELED]

            with pytest.raises(TaskNotCancelableError):
                await client.cancel_task(CancelTaskRequest(id=task.id))
            with pytest.raises(TaskNotFoundError):
                await client.get_task(GetTaskRequest(id="unknown"))

    with served([ROOT / "target/debug/examples/ask", "127.0.0.1:0"], tmp_path) as url:
        asyncio.run(scenario(url))


def test_integers_that_the_client_turns_into_floats_are_taken(tmp_path):
    async def scenario(url):
        async with await connect(url, streaming=False) as client:
            part = Part()
            part.data.struct_value.update({"lines": [{"quantity": 2, "cents": 350}]})
            task = (await send(client, part))[0].task
            assert task.artifacts[0].parts[0].data.struct_value["cents"] == 700

    with served([ROOT / "target/debug/examples/typed", "127.0.0.1:0"], tmp_path) as url:
        asyncio.run(scenario(url))
