"""The second server: looks all topics up at once, as far as the budget goes."""

import asyncio

from fondaco import CallError, Turn, serve


async def plan(text: str, turn: Turn) -> str:
    async def look_up(topic: str) -> str:
        try:
            return str(await turn.call_async("library", topic))
        except CallError as error:
            if error.code != "limit.budget":
                raise
            return "(no budget left)"

    turn.mark_step("split", text, "route:library", cost="0.01")
    return "\n".join(await asyncio.gather(*map(look_up, text.split())))


serve(plan)
