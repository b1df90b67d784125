"""Plays `tagged CHUNKS MILLISECONDS; ask WORDS` as the scripted agent does, and notes each run in the file `runs`."""

import asyncio
import os
import uuid

from fondaco import Ask, Skill, serve


async def play(text, turn):
    with open("runs", "a") as runs:
        runs.write(f"{[*turn.history, turn.message][0].metadata['tag']}/{turn.number} {os.getpid()}\n")
    work, _, question = text.partition("; ask ")
    chunks, pause = map(int, work.split()[1:])
    run = uuid.uuid4().hex[:8]
    for number in range(chunks):
        yield f"{run} {number}/{chunks},"
        await asyncio.sleep(pause / 1000)
    if question:
        raise Ask(question)


serve(*(Skill(play, id=name) for name in ("free", "repeat", "paid", "paid-repeat", "paid-after")))
