"""An echo worker. Usage: echo.py plain|async"""

import sys

from fondaco import serve


def echo(text: str) -> str:
    return text


async def echo_async(text: str) -> str:
    return text


serve(echo_async if sys.argv[1] == "async" else echo)
