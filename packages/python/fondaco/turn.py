"""What a skill can see and do while it runs."""

import asyncio
import itertools
import json
from concurrent.futures import Future
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property
from typing import Any, ClassVar

from .content import Artifact, Json, Message, read_artifact, read_message, write_artifact, write_content
from .wire import Wire, encode

_requests = itertools.count()


class Stop(Exception):
    """Ends the turn, with words that the caller reads."""

    kind: ClassVar[str]

    def __init__(self, content: Any) -> None:
        super().__init__(content)
        self.content = content


class Ask(Stop):
    """Pauses the task until the caller answers. The answer starts a new turn, which calls the function afresh."""

    kind = "ask"


class AskForAuth(Stop):
    """Pauses the task until the caller has authorised something and sends another message."""

    kind = "askForAuth"


class Reject(Stop):
    """Turns the task down."""

    kind = "reject"


class Fail(Stop):
    """Fails the task. Any other exception does too, but the caller learns nothing of it."""

    kind = "fail"


class CallError(Exception):
    """A call to a remote gave no output. If the skill lets it out, a limit is passed on to its caller."""

    def __init__(self, error: Json) -> None:
        super().__init__(error["message"])
        self.code: str = error["code"]
        """Such as `limit.budget`, `dto.invalid` or `a2a.unreachable`."""
        self.limit: Json | None = error["limit"]
        """For a loop, too many hops, the budget or the deadline, its code and details."""


class Canceled(BaseException):
    """Raised where a canceled turn next writes."""


@dataclass(frozen=True)
class Caller:
    """Who the task belongs to. `owner` is empty for an anonymous caller."""

    tenant: str
    owner: str
    values: Json
    """What the server knows of the caller of this turn."""
    trusted_peer: bool


@dataclass(frozen=True)
class Allowance:
    """Each is None where there is no limit."""

    budget: Decimal | None
    """The dollars that are neither spent nor reserved by a call."""
    seconds: float | None


def _output_of(answer: Json) -> Any:
    if "error" in answer:
        raise CallError(answer["error"])
    return answer["output"]


class Turn:
    """One run of a skill: from a caller's message until the task ends or pauses."""

    def __init__(self, line: Json, wire: Wire) -> None:
        self._line, self._wire, self._id = line, wire, line["turn"]
        self._is_canceled = False
        self._is_canceled_on_loop = False
        self._waiting: dict[int, Future[Any]] = {}
        self._kept: Json = {}
        self.number: int = line["number"]
        """Which turn of the task this is, from 1."""
        self.input: Any = line.get("input")
        """The task's input as JSON, if the skill has an input schema."""
        self.saved: Any = line.get("saved")
        """What was last given to `save`, or None."""
        self.conversation: str = line["conversation"]
        """The key to keep this conversation's memory under. Two callers never share one."""
        self.key: str = line["key"]
        """An idempotency key: the same each time that this turn runs."""
        self.request_metadata: Json = line["metadata"]
        self.accepted_output_modes: list[str] = line["acceptedOutputModes"]
        self.extensions: list[str] = line["extensions"]

    @cached_property
    def message(self) -> Message:
        """The message that opened this turn."""
        return read_message(self._line["message"])

    @property
    def text(self) -> str:
        return self.message.text

    @cached_property
    def history(self) -> list[Message]:
        """This task's earlier messages, oldest first."""
        return [read_message(message) for message in self._line["history"]]

    @property
    def caller(self) -> Caller:
        caller = self._line["caller"]
        return Caller(caller["tenant"], caller["owner"], caller["values"], caller["trustedPeer"])

    @property
    def receipt(self) -> dict[str, Any] | None:
        """The x402 receipt of the task's payment, if that has been settled."""
        return self._line.get("receipt")

    @property
    def task_id(self) -> str:
        """It opens the task to whoever has it, so keep it out of logs."""
        return str(self._line["message"]["taskId"])

    @property
    def context_id(self) -> str:
        return str(self._line["message"]["contextId"])

    @property
    def canceled(self) -> bool:
        """Whether the task was canceled, or timed out, or its server is stopping."""
        return self._is_canceled

    def write(self, chunk: Any) -> None:
        """Streams the next chunk of this turn's output."""
        self._send("write", write_content(chunk))

    def append(self, chunk: Artifact, *, last: bool = False) -> None:
        """Adds parts to the artifact with this id, which is created if it is new."""
        self._send("append", {"artifact": write_artifact(chunk), "last": last})

    def put(self, artifact: Artifact) -> None:
        """Creates an artifact, or replaces the one with this id."""
        self._send("put", {"artifact": write_artifact(artifact)})

    def progress(self, note: Any) -> None:
        """Tells the caller how the work is going."""
        self._send("progress", write_content(note))

    def report_usage(self, unit: str, count: int) -> None:
        """Adds to what the task has used of `unit`. It is charged at the skill's rate for that, if there is one."""
        if isinstance(count, bool) or not isinstance(count, int) or not 0 <= count < 2**63:
            raise ValueError("a count of usage is a whole number, from 0")
        self._send("usage", {"unit": unit, "count": count})

    def save(self, state: Any) -> None:
        """Keeps `state`, as JSON, for the next turn. It is stored along with the pause, and callers never see it."""
        self.saved = self._kept["saved"] = json.loads(encode(state))

    def context_history(self) -> list[Message]:
        """The messages of the other tasks in this context, oldest first."""
        return [read_message(message) for message in self._request("contextHistory").result()]

    async def context_history_async(self) -> list[Message]:
        return await asyncio.to_thread(self.context_history)

    def artifacts(self) -> list[Artifact]:
        """The task's artifacts, once all that was written is on disk."""
        return [read_artifact(artifact) for artifact in self._request("artifacts").result()]

    async def artifacts_async(self) -> list[Artifact]:
        return await asyncio.to_thread(self.artifacts)

    def call(self, remote: str, input: Any) -> Any:
        """Calls a remote that fondaco.toml declares, and gives its output."""
        return _output_of(self._request("call", name=remote, input=input).result())

    async def call_async(self, remote: str, input: Any) -> Any:
        """The same. To cancel it cancels the remote's task."""
        request = next(_requests)
        try:
            return _output_of(await asyncio.wrap_future(self._request("call", request, name=remote, input=input)))
        except asyncio.CancelledError:
            self._waiting.pop(request, None)
            if not self._is_canceled:
                self._send("dropCall", {"request": request})
            raise

    def mark_step(self, name: str, input: Any, decision: str, cost: Decimal | str | float = 0) -> None:
        """Puts a step in the task's record, with the hash of its input, and books its cost in dollars."""
        dollars = Decimal(str(cost).removeprefix("$"))
        if not dollars.is_finite() or dollars < 0:
            raise ValueError("a cost is a number of dollars, from 0")
        self._send("step", {"name": name, "input": input, "decision": decision, "cost": f"{abs(dollars):.12f}"})

    def allowance(self) -> Allowance:
        """What the task has left."""
        left = self._request("allowance").result()
        return Allowance(None if left["budget"] is None else Decimal(left["budget"]), left["seconds"])

    async def allowance_async(self) -> Allowance:
        return await asyncio.to_thread(self.allowance)

    def _send(self, kind: str, fields: Json) -> None:
        if self._is_canceled:
            raise Canceled
        self._wire.send({"turn": self._id, "type": kind, **fields})

    def _request(self, kind: str, request: int | None = None, **fields: Any) -> Future[Any]:
        request, answer = next(_requests) if request is None else request, Future[Any]()
        # From here on only the server's word ends it, whatever becomes of those who wait.
        answer.set_running_or_notify_cancel()
        self._waiting[request] = answer
        self._send(kind, {"request": request, **fields})
        return answer

    def _answer(self, request: int, value: Any) -> None:
        if answer := self._waiting.pop(request, None):
            if value is None:
                answer.set_exception(OSError("the server could not read its store"))
            else:
                answer.set_result(value)

    def _cancel(self) -> None:
        self._is_canceled = True
        while self._waiting:
            self._waiting.popitem()[1].set_exception(Canceled())
