"""The same as current.py, on the SDK's 0.3 release."""

import sys

import uvicorn
from a2a import types
from a2a.server.agent_execution import AgentExecutor
from a2a.server.apps import A2ARESTFastAPIApplication, A2AStarletteApplication
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.tasks import InMemoryTaskStore, TaskUpdater
from a2a.utils import new_task


class Agent(AgentExecutor):
    async def execute(self, context, queue):
        task = context.current_task or new_task(context.message)
        if not context.current_task:
            await queue.enqueue_event(task)
        updater, text = TaskUpdater(queue, task.id, task.context_id), context.get_user_input()
        if text == "ask":
            return await updater.requires_input(updater.new_agent_message([types.TextPart(text="Size?")]), final=True)
        await updater.add_artifact([types.TextPart(text=text)], "a")
        await updater.add_artifact([types.TextPart(text=", twice")], "a", append=True)
        await updater.complete()

    async def cancel(self, context, queue):
        await TaskUpdater(queue, context.task_id, context.context_id).cancel()


port, mode = sys.argv[1:]
card = types.AgentCard(
    name="python",
    description="",
    version="1",
    url=f"http://127.0.0.1:{port}/",
    additional_interfaces=[{"url": f"http://127.0.0.1:{port}/rest", "transport": "HTTP+JSON"}],
    capabilities={"streaming": mode == "streaming"},
    default_input_modes=[],
    default_output_modes=[],
    skills=[],
)
handler = DefaultRequestHandler(Agent(), InMemoryTaskStore())
app = A2AStarletteApplication(card, handler).build()
app.mount("/rest", A2ARESTFastAPIApplication(card, handler).build())
uvicorn.run(app, host="127.0.0.1", port=int(port), log_level="critical")
