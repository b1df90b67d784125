"""From a function and its annotations to a skill."""

import inspect
import typing
from collections import abc
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from functools import partial
from types import NoneType, UnionType
from typing import Any

from .content import Artifact, Data, File, Json, Link, Message, Progress, Reply
from .turn import Reject, Turn
from .wire import encode

_UNTYPED = (Any, object, NoneType, str, bytes, dict, list, File, Link, Data, Message, Artifact, Progress, Reply)
_STREAMS = (abc.Iterator, abc.Iterable, abc.Generator, abc.AsyncIterator, abc.AsyncIterable, abc.AsyncGenerator)


def _adapter(annotation: Any) -> Any:
    try:
        from pydantic import TypeAdapter
    except ImportError:
        raise TypeError(f"install pydantic to have a schema made from {annotation}") from None
    return TypeAdapter(annotation)


def _results_of(annotation: Any) -> list[Any]:
    """The types that a function with this return annotation may return or yield."""
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if origin in (typing.Union, UnionType):
        return [result for argument in arguments for result in _results_of(argument)]
    if origin in _STREAMS:
        yielded_and_returned = (*arguments[:1], *arguments[2:])
        return [result for argument in yielded_and_returned for result in _results_of(argument)]
    return [annotation]


def _is_model(annotation: Any) -> bool:
    is_record = hasattr(annotation, "model_dump") or hasattr(annotation, "__dataclass_fields__")
    return is_record and annotation not in _UNTYPED


def _without_none(annotation: Any) -> Any:
    is_union = typing.get_origin(annotation) in (typing.Union, UnionType)
    others = [it for it in typing.get_args(annotation) if it is not NoneType]
    return others[0] if is_union and len(others) == 1 else annotation


def _without_partials(function: Any) -> tuple[Any, set[str]]:
    """What is called in the end, and the names of the arguments that are already given."""
    if not isinstance(function, partial):
        return function, set()
    inner, given = _without_partials(function.func)
    return inner, given | set(function.keywords)


def _body_of(function: Any) -> Any:
    return function if inspect.isroutine(function) or inspect.isclass(function) else function.__call__


@dataclass
class Skill:
    """A function, with what the card says about it. `serve` takes the bare function too.

    A parameter gets the turn if it is annotated `Turn` or named `turn`, the message if it is annotated `Message`, and
    the text if it is annotated `str` or not at all. Any other type makes it the task's input, and gives the input
    schema. A result that is a pydantic model or a dataclass gives the output schema. Both need pydantic.
    Of the parameters for text or input, only the first is filled if it has a default.
    """

    function: Callable[..., Any]
    _: KW_ONLY
    id: str | None = None
    name: str | None = None
    description: str | None = None
    tags: list[str] | None = None
    examples: list[str] | None = None
    input_modes: list[str] | None = None
    output_modes: list[str] | None = None
    input_schema: Json | None = None
    output_schema: Json | None = None
    replies: bool = False
    """Whether a `Reply` stands in for the task. An annotation that names `Reply` sets this."""
    safe_to_repeat: bool = False

    def __post_init__(self) -> None:
        inner, given = _without_partials(self.function)
        named = self.function if hasattr(self.function, "__name__") else inner
        self.id = self.id or getattr(named, "__name__", type(named).__name__)
        self.description = self.description or inspect.getdoc(named)
        self.is_async = inspect.iscoroutinefunction(_body_of(inner)) or inspect.isasyncgenfunction(_body_of(inner))
        self._dump: Callable[[Any], Any] | None = None
        self._has_input = self._has_text = False
        hints = typing.get_type_hints(_body_of(inspect.unwrap(inner)), include_extras=True)
        parameters = inspect.signature(self.function).parameters.values()
        self._positional = [it for it in parameters if it.kind is it.POSITIONAL_ONLY]
        self._getters = {
            it.name: getter
            for it in parameters
            if it.kind not in (it.VAR_POSITIONAL, it.VAR_KEYWORD) and it.name not in given
            if (getter := self._getter(it, hints.get(it.name)))
        }
        if list(self._getters.values()) == [_text] and not self.input_modes:
            self.input_modes = ["text/plain"]

        results = _results_of(hints.get("return", Any))
        self.replies |= Reply in results
        outputs = [result for result in results if result not in (NoneType, Progress, Reply)]
        if len(outputs) == 1 and _is_model(outputs[0]) and not self.output_schema:
            adapter = _adapter(outputs[0])
            self.output_schema = adapter.json_schema(mode="serialization")
            self._dump = lambda value: adapter.dump_python(value, mode="json", by_alias=True)

    def _getter(self, parameter: inspect.Parameter, annotation: Any) -> Callable[[Turn], Any] | None:
        wanted = _without_none(annotation)
        if wanted is Turn or (wanted is None and parameter.name == "turn"):
            return lambda turn: turn
        if wanted is Message:
            return lambda turn: turn.message
        if parameter.default is not parameter.empty and (self._has_text or self._has_input):
            return None
        if wanted is str or (wanted is None and not self.input_schema):
            self._has_text = True
            return _text
        if self._has_input:
            raise TypeError(f"{self.id} has two inputs; put them in one dataclass or pydantic model")
        self._has_input = True
        if self.input_schema and not _is_model(wanted):
            return lambda turn: turn.input
        adapter = _adapter(annotation)
        self.input_schema = self.input_schema or adapter.json_schema()
        return lambda turn: _validated(adapter, turn.input)

    def call(self, turn: Turn) -> Any:
        named = {name: get(turn) for name, get in self._getters.items()}
        positional = [named.pop(it.name, it.default) for it in self._positional]
        return self.function(*positional, **named)

    def as_output(self, value: Any) -> Any:
        return Data(self._dump(value)) if self._dump and _is_model(type(value)) else value

    def declaration(self) -> Json:
        return {
            "id": self.id,
            "name": self.name,
            "description": self.description,
            "tags": self.tags,
            "examples": self.examples,
            "inputModes": self.input_modes,
            "outputModes": self.output_modes,
            "inputSchema": self.input_schema,
            "outputSchema": self.output_schema,
            "replies": self.replies,
            "safeToRepeat": self.safe_to_repeat,
        }


def _text(turn: Turn) -> str:
    return turn.text


def _validated(adapter: Any, value: Any) -> Any:
    """The schema has passed, but a model's own validators can say more."""
    from pydantic import ValidationError

    try:
        return adapter.validate_json(encode(value))
    except ValidationError as error:
        causes = (f"{'.'.join(map(str, ('input', *it['loc'])))}: {it['msg']}" for it in error.errors())
        raise Reject("; ".join(causes)) from None
