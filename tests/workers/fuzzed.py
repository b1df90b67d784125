"""Gives back whatever parts it is sent."""

from fondaco import Skill, serve


async def mirror(turn):
    for part in turn.message.parts:
        yield part


serve(mirror, Skill(mirror, id="paid"))
