"""An agent on the official Python SDK. Usage: current.py PORT streaming|plain

Given a path, it stops halfway until there is such a file.
"""

import asyncio
import sys
from pathlib import Path

import grpc
import uvicorn
from a2a import types
from a2a.helpers import new_task_from_user_message
from a2a.server import routes
from a2a.server.agent_execution import AgentExecutor
from a2a.server.request_handlers import DefaultRequestHandler, GrpcHandler
from a2a.server.tasks import InMemoryTaskStore, TaskUpdater
from a2a.types.a2a_pb2_grpc import add_A2AServiceServicer_to_server
from starlette.applications import Starlette


class Agent(AgentExecutor):
    async def execute(self, context, queue):
        if not context.current_task:
            await queue.enqueue_event(new_task_from_user_message(context.message))
        updater, text = TaskUpdater(queue, context.task_id, context.context_id), context.get_user_input()
        if text == "ask":
            return await updater.requires_input(updater.new_agent_message([types.Part(text="Size?")]))
        await updater.add_artifact([types.Part(text=text)], "a")
        while text.startswith("/") and not Path(text).exists():
            await asyncio.sleep(0.02)
        await updater.add_artifact([types.Part(text=", twice")], "a", append=True)
        await updater.complete()

    async def cancel(self, context, queue):
        await TaskUpdater(queue, context.task_id, context.context_id).cancel()


async def serve(port, mode):
    grpc_server = grpc.aio.server()
    grpc_address = f"127.0.0.1:{grpc_server.add_insecure_port('127.0.0.1:0')}"
    base = f"http://127.0.0.1:{port}"
    interfaces = [
        {"url": url, "protocol_binding": binding, "protocol_version": "1.0"}
        for binding, url in (("JSONRPC", f"{base}/rpc"), ("HTTP+JSON", f"{base}/rest"), ("GRPC", grpc_address))
    ]
    capabilities = {"streaming": mode == "streaming"}
    card = types.AgentCard(name="python", supported_interfaces=interfaces, capabilities=capabilities)
    handler = DefaultRequestHandler(agent_executor=Agent(), task_store=InMemoryTaskStore(), agent_card=card)
    add_A2AServiceServicer_to_server(GrpcHandler(handler), grpc_server)
    await grpc_server.start()
    all_routes = [
        *routes.create_agent_card_routes(card),
        *routes.create_jsonrpc_routes(handler, "/rpc"),
        *routes.create_rest_routes(handler, path_prefix="/rest"),
    ]
    app = Starlette(routes=all_routes)
    await uvicorn.Server(uvicorn.Config(app, host="127.0.0.1", port=int(port), log_level="critical")).serve()


asyncio.run(serve(*sys.argv[1:]))
