"""The worker's main loop: plain functions run in threads, and async ones on an event loop."""

import asyncio
import inspect
import queue
import sys
import threading
import traceback
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from .content import Artifact, Json, Progress, Reply, write_content
from .skills import Skill
from .turn import CallError, Canceled, Stop, Turn
from .wire import Wire, running_turn

VERSION = 1


def serve(*skills: Callable[..., Any] | Skill) -> None:
    """Runs turns of these skills until the server has no more. A message that names no skill gets the first."""
    if sys.stdin.isatty():
        sys.exit("This is a Fondaco worker. Name it under `worker` in fondaco.toml, and run: fondaco serve")
    described = [skill if isinstance(skill, Skill) else Skill(skill) for skill in skills]
    _Worker(described, Wire()).run()


class _Threads:
    """Starts a job at once on a thread that is idle, or else on a new one. None of them keeps the program alive."""

    def __init__(self) -> None:
        self._jobs: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
        self._idle: list[None] = []

    def start(self, job: Callable[[], None]) -> None:
        self._jobs.put(job)
        if self._idle:
            self._idle.pop()
        else:
            threading.Thread(target=self._work, daemon=True).start()

    def _work(self) -> None:
        while True:
            self._jobs.get()()
            self._idle.append(None)


class _Worker:
    def __init__(self, skills: list[Skill], wire: Wire) -> None:
        self._skills, self._wire = skills, wire
        self._by_id = {skill.id: skill for skill in skills}
        self._turns: dict[int, Turn] = {}
        self._tasks: dict[int, asyncio.Task[None]] = {}
        self._threads = _Threads()
        self._loop = asyncio.new_event_loop()

    def _keep_looping(self) -> None:
        while True:
            # asyncio lets these out of any task, and still gives them to whoever awaits it.
            try:
                self._loop.run_forever()
            except (SystemExit, KeyboardInterrupt):
                traceback.print_exc()

    def run(self) -> None:
        threading.Thread(target=self._keep_looping, daemon=True).start()
        self._wire.send({"type": "ready", "version": VERSION, "skills": [it.declaration() for it in self._skills]})
        for line in self._wire.lines():
            kind = line["type"]
            if kind == "turn":
                self._begin(line)
            elif kind == "ping":
                # Through the loop, so that the server notices one that is blocked for good.
                self._loop.call_soon_threadsafe(self._wire.send, {"type": "pong"})
            elif kind == "answer" and (turn := self._turns.get(line["turn"])):
                turn._answer(line["request"], line["value"])
            elif kind == "cancel" and (turn := self._turns.get(line["turn"])):
                turn._cancel()
                self._loop.call_soon_threadsafe(self._cancel_task, turn)

    def _begin(self, line: Json) -> None:
        turn = self._turns[line["turn"]] = Turn(line, self._wire)
        skill = self._by_id.get(line["skill"])
        if not skill:
            self._end(turn, "error", {"text": f"this worker has no skill {line['skill']!r}"})
        elif skill.is_async:
            self._loop.call_soon_threadsafe(self._start_task, skill, turn, partial(skill.call, turn))
        else:
            self._threads.start(partial(self._run, skill, turn))

    def _start_task(self, skill: Skill, turn: Turn, call: Callable[[], Any]) -> None:
        self._tasks[turn._id] = self._loop.create_task(self._run_async(skill, turn, call))
        if turn._is_canceled_on_loop:
            self._cancel_task(turn)

    def _cancel_task(self, turn: Turn) -> None:
        turn._is_canceled_on_loop = True
        # After the task's first step, without which it would never say that it has ended.
        if task := self._tasks.get(turn._id):
            self._loop.call_soon(task.cancel)

    def _run(self, skill: Skill, turn: Turn) -> None:
        with self._ending(turn):
            result = skill.call(turn)
            if inspect.isawaitable(result) or isinstance(result, AsyncIterator):
                # A decorator or a lambda hid that it is async.
                self._loop.call_soon_threadsafe(self._start_task, skill, turn, lambda: result)
            else:
                self._complete(skill, turn, _drain(result, skill, turn) if isinstance(result, Iterator) else result)

    async def _run_async(self, skill: Skill, turn: Turn, call: Callable[[], Any]) -> None:
        with self._ending(turn):
            self._complete(skill, turn, await _drain_async(call(), skill, turn))
        del self._tasks[turn._id]

    def _complete(self, skill: Skill, turn: Turn, result: Any) -> None:
        if isinstance(result, Reply):
            self._end(turn, "reply", write_content(skill.as_output(result.content)))
        elif isinstance(result, Artifact):
            turn.append(result, last=True)
            self._end(turn, "complete", {})
        else:
            self._end(turn, "complete", {} if result is None else write_content(skill.as_output(result)))

    @contextmanager
    def _ending(self, turn: Turn) -> Iterator[None]:
        running_turn.set(turn._id)
        try:
            try:
                yield
            except Exception as error:
                stop = _stop_in(error)
                if isinstance(stop, Stop):
                    self._end(turn, stop.kind, {**write_content(stop.content), **turn._kept})
                elif stop:
                    self._end(turn, "error", {"limit": stop.limit})
                else:
                    raise
        except BaseException:
            self._end(turn, "error", {"text": traceback.format_exc().encode("utf-8", "replace").decode()})

    def _end(self, turn: Turn, kind: str, fields: Json) -> None:
        self._wire.printed.end_line(turn._id)
        self._wire.send({"turn": turn._id, "type": kind, **fields})
        del self._turns[turn._id]


def _stop_in(error: BaseException) -> Stop | CallError | None:
    """The error if it is a `Stop` or a limit, or the first of an exception group that holds nothing else."""
    if isinstance(error, Stop) or (isinstance(error, CallError) and error.limit):
        return error
    # By name, since Python 3.10 has groups only from a library.
    is_group = any(it.__name__ == "BaseExceptionGroup" for it in type(error).__mro__)
    stops = [_stop_in(it) for it in getattr(error, "exceptions", ())] if is_group else []
    return stops[0] if stops and all(stops) else None


def _emit(value: Any, skill: Skill, turn: Turn) -> None:
    if turn.canceled:
        raise Canceled
    if isinstance(value, Progress):
        turn.progress(value.note)
    elif isinstance(value, Artifact):
        turn.append(value)
    elif value is not None and not (isinstance(value, str) and not value):
        turn.write(skill.as_output(value))


def _drain(values: Iterator[Any], skill: Skill, turn: Turn) -> Any:
    """Streams what a generator yields, and gives what it returns."""
    try:
        while not isinstance(value := next(values), Reply):
            _emit(value, skill, turn)
        return value
    except StopIteration as end:
        return end.value
    finally:
        if inspect.isgenerator(values):
            values.close()


async def _drain_async(result: Any, skill: Skill, turn: Turn) -> Any:
    if inspect.isawaitable(result):
        result = await result
    if not isinstance(result, AsyncIterator):
        return result
    try:
        async for value in result:
            if isinstance(value, Reply):
                return value
            _emit(value, skill, turn)
            # One that never waits would keep the loop to itself.
            await asyncio.sleep(0)
    finally:
        if inspect.isasyncgen(result):
            await result.aclose()
    return None
