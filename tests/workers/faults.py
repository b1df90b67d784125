"""Skills in unusual shapes, and skills whose faults must stay their own."""

import asyncio
import functools
import sys
import time
from pathlib import Path

from fondaco import Ask, Reply, Skill, Turn, serve


def decorated(function):
    @functools.wraps(function)
    def wrapper(text, turn):
        if text == "slowly":
            turn.write("begun")
            while not turn.canceled:
                time.sleep(0.01)
            time.sleep(0.05)
        return function(text, turn)

    return wrapper


async def wait(text, turn):
    turn.write("begun")
    while not Path(text).exists():
        await asyncio.sleep(0.01)


async def loop(text):
    return str(id(asyncio.get_running_loop()))


@decorated
async def hidden(text, turn):
    if text == "loop":
        return await loop(text)
    try:
        if not turn.canceled:
            turn.write("begun")
        await asyncio.sleep(60)
    except asyncio.CancelledError:
        print(f"interrupted {text}")
        raise


def defaults(text: str = "nobody", turn: Turn | None = None, ending: str = "!"):
    return f"{text} {turn.number}{ending}"


def positional(text, ending="!", turn=None, /):
    return f"{text} {turn.number}{ending}"


def bound(number, ending: str, text: str):
    return f"{text} {number}{ending}"


class Instance:
    async def __call__(self, text: str, it: Turn):
        return f"{text} {it.number}!"


async def group(text):
    async def throw(error):
        raise error

    async with asyncio.TaskGroup() as tasks:
        tasks.create_task(throw(Ask("which?")))
        if text == "mixed":
            tasks.create_task(throw(ValueError("broken too")))


def reply(text):
    yield Reply(text)


async def reply_async(text):
    yield Reply(text)


async def leave(text):
    async def subtask():
        sys.exit(2)

    await asyncio.gather(subtask())


replies = [Skill(it, replies=True) for it in (reply, reply_async)]
partial = functools.partial(bound, 1, ending="!")
serve(wait, loop, hidden, defaults, positional, partial, Instance(), group, leave, *replies)
