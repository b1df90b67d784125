"""A LangGraph graph that knows nothing of Fondaco: it drafts a toast, and has it approved."""

from typing import TypedDict

from langgraph.config import get_stream_writer
from langgraph.graph import START, StateGraph
from langgraph.types import interrupt


class State(TypedDict, total=False):
    topic: str
    draft: str


def draft(state: State) -> State:
    return {"draft": f"To {state['topic']}, and to all who sail in her!"}


def approve(state: State) -> State:
    answer = interrupt(f"Say yes, or write your own: {state['draft']}")
    return {} if answer.strip().lower() == "yes" else {"draft": answer}


def deliver(state: State) -> State:
    for word in state["draft"].split():
        get_stream_writer()(f"{word} ")
    return {}


builder = StateGraph(State).add_sequence([draft, approve, deliver]).add_edge(START, "draft")
