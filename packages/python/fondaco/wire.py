"""The pipes to the server, kept apart from the standard streams that anybody may use."""

import dataclasses
import io
import json
import logging
import os
import sys
import threading
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any

from .content import Json

running_turn: ContextVar[int] = ContextVar("running_turn", default=0)


def _plain(value: Any) -> Any:
    if hasattr(value, "model_dump"):
        return value.model_dump(mode="json", by_alias=True)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return dataclasses.asdict(value)
    raise TypeError(f"a {type(value).__name__} cannot be sent as JSON")


encode = json.JSONEncoder(allow_nan=False, separators=(",", ":"), default=_plain).encode


class Wire:
    """Takes over standard input and output. From then on, what is printed goes to the server's log."""

    def __init__(self) -> None:
        sys.stdout.flush()
        self._input, self._output = open(os.dup(0), "rb", 1 << 16), os.dup(1)  # noqa: SIM115
        self._lock = threading.Lock()
        # For child processes and C libraries.
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(2, 1)
        self.printed = sys.stdout = sys.stderr = _Printed(self)
        # Handlers that were set up earlier hold the old streams.
        for handler in logging.getLogger().handlers:
            if isinstance(handler, logging.StreamHandler) and handler.stream in (sys.__stdout__, sys.__stderr__):
                handler.setStream(self.printed)
        # It ends a line that was printed earlier and left open.
        os.write(self._output, b"\n")

    def lines(self) -> Iterator[Json]:
        return map(json.loads, self._input)

    def send(self, line: Json) -> None:
        unsent = memoryview(f"{encode(line)}\n".encode())
        with self._lock:
            while unsent:
                unsent = unsent[os.write(self._output, unsent) :]


class _Printed(io.TextIOWrapper):
    """Standard error, except that what a turn prints is logged with its task."""

    def __init__(self, wire: Wire) -> None:
        super().__init__(open(2, "wb", 0, closefd=False), "utf-8", "backslashreplace", write_through=True)  # noqa: SIM115
        self._wire, self._pid = wire, os.getpid()
        self._open_lines: dict[int, str] = {}

    def write(self, text: str) -> int:
        turn = running_turn.get()
        # A forked child shares the pipe but not the lock.
        if not turn or os.getpid() != self._pid:
            return super().write(text)
        whole, _, rest = (self._open_lines.pop(turn, "") + text).rpartition("\n")
        if len(rest) > 4096:
            whole += f"\n{rest}"
        elif rest:
            self._open_lines[turn] = rest
        if whole:
            self._wire.send({"turn": turn, "type": "log", "text": whole.encode("utf-8", "replace").decode()})
        return len(text)

    def end_line(self, turn: int) -> None:
        if turn in self._open_lines:
            self.write("\n")
