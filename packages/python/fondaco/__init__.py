"""Write an A2A agent as plain functions, and have Fondaco serve it.

from fondaco import serve

def shout(text: str) -> str:
    return text.upper()

serve(shout)
"""

from .content import Artifact, Data, File, Link, Message, Part, Progress, Reply
from .runtime import serve
from .skills import Skill
from .turn import Allowance, Ask, AskForAuth, Caller, CallError, Canceled, Fail, Reject, Turn

__all__ = [
    "Allowance",
    "Artifact",
    "Ask",
    "AskForAuth",
    "CallError",
    "Caller",
    "Canceled",
    "Data",
    "Fail",
    "File",
    "Link",
    "Message",
    "Part",
    "Progress",
    "Reject",
    "Reply",
    "Skill",
    "Turn",
    "serve",
]
