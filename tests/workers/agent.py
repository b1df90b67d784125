"""Skills that do all that a worker can, and much that it should not. agent.mjs has the same."""

import asyncio
import json
import os
import subprocess
import time
from pathlib import Path

from fondaco import Artifact, Ask, AskForAuth, Fail, File, Link, Progress, Reject, Reply, Skill, serve

VERSION = Path("version").read_text() if Path("version").exists() else ""
if VERSION == "broken":
    raise SystemExit("this version cannot start")
print("loading", end="")


def echo(text):
    """Says it back."""
    return text


def mirror(turn):
    yield from turn.message.parts


def kinds(text, turn):
    yield Progress("starting")
    yield "a"
    yield File(b"\xff\x00", "image/png", "x.png")
    yield Link("https://example.com/y", "text/html")
    turn.put(Artifact("side", ["old"]))
    turn.put(Artifact("side", ["new"], name="Side"))
    turn.append(Artifact("side", ["er"]), last=True)
    yield turn.artifacts()[1].text
    return {"n": 1}


async def talk(text, turn):
    stops = {"ask": Ask, "auth": AskForAuth, "reject": Reject, "fail": Fail}
    if text in stops:
        turn.save({"was": text})
        raise stops[text](f"because {text}")
    if text == "use":
        return turn.report_usage("words", 3)
    if text == "receipt":
        return turn.receipt["transaction"]
    if text == "raise":
        raise ValueError("the password is hunter2")
    earlier = [[it.text for it in messages] for messages in (turn.history, await turn.context_history_async())]
    return [turn.number, turn.saved, *earlier, turn.caller.owner, turn.conversation]


def chat(text):
    return Reply(f"re: {text}")


def noisy(text):
    print(text)
    subprocess.run(["printf", "%s", "from a child"], check=True)
    return "quiet"


def block(text, turn):
    """Ends when the file is there, or with `mind` when it is canceled."""
    turn.write(f"{VERSION}:{os.getpid()}")
    while not Path(text).exists():
        if text == "mind" and turn.canceled:
            Path("minded").touch()
            return
        time.sleep(0.01)


async def nap(text, turn):
    turn.write(f"{VERSION}:{os.getpid()}")
    try:
        while not Path(text).exists():
            await asyncio.sleep(0.01)
    except asyncio.CancelledError:
        Path("woken").touch()
        raise


async def misbehave(text):
    if text == "crash":
        os.write(2, b"out of memory\n")
        os._exit(3)
    if text == "freeze":
        time.sleep(600)
    if text == "env":
        yield json.dumps([os.environ.get(name) for name in ("SECRET", "GIVEN", "OTHER")] + [Path.cwd().name])
    if text == "spawn":
        yield f"{os.getpid()} {subprocess.Popen(['sleep', '600']).pid}"
    while text == "flood":
        yield "x" * 1000


def double(order):
    return {"n": order["n"] * 2}


NUMBER = {"type": "object", "properties": {"n": {"type": "integer", "maximum": 10}}, "required": ["n"]}
typed = Skill(double, input_schema=NUMBER, output_schema=NUMBER, tags=["sums"])
serve(echo, mirror, kinds, talk, Skill(chat, replies=True), noisy, block, nap, misbehave, typed)
