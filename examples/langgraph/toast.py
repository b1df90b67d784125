"""Serves the graph. What it streams goes to the caller, and an interrupt becomes a question."""

from collections.abc import Iterator
from typing import Any

from fondaco import Ask, Turn, serve
from graph import builder
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.types import Command


def toast(text: str, turn: Turn) -> Iterator[str]:
    """Writes a toast."""
    thread = turn.saved or turn.key
    start: Any = Command(resume=text) if turn.saved else {"topic": text}
    yield from map(str, graph.stream(start, {"configurable": {"thread_id": thread}}, stream_mode="custom"))
    if pauses := graph.get_state({"configurable": {"thread_id": thread}}).interrupts:
        turn.save(thread)
        raise Ask(pauses[0].value)


with SqliteSaver.from_conn_string("checkpoints.db") as checkpoints:
    graph = builder.compile(checkpoints)
    serve(toast)
