"""From a function and its annotations to a skill."""

import inspect
import typing
from collections import abc
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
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


@dataclass
class Skill:
    """A function, with what the card says about it. `serve` takes the bare function too.

    A parameter gets the turn if it is annotated `Turn` or named `turn`, the message if it is annotated `Message`, and
    the text if it is annotated `str` or not at all. Any other type makes it the task's input, and gives the input
    schema. A result that is a pydantic model or a dataclass gives the output schema. Both need pydantic.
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
        self.id = self.id or self.function.__name__
        self.description = self.description or inspect.getdoc(self.function)
        self.is_async = inspect.iscoroutinefunction(self.function) or inspect.isasyncgenfunction(self.function)
        self._dump: Callable[[Any], Any] | None = None
        self._has_input = False
        hints = typing.get_type_hints(self.function, include_extras=True)
        parameters = inspect.signature(self.function).parameters.values()
        self._getters = {
            it.name: self._getter(it.name, hints.get(it.name)) for it in parameters if self._fills(it, hints)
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

    @staticmethod
    def _fills(parameter: inspect.Parameter, hints: Json) -> bool:
        is_plain = parameter.kind in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY)
        return is_plain and (parameter.default is parameter.empty or hints.get(parameter.name) in (Turn, Message))

    def _getter(self, name: str, annotation: Any) -> Callable[[Turn], Any]:
        if annotation is Turn or (annotation is None and name == "turn"):
            return lambda turn: turn
        if annotation is Message:
            return lambda turn: turn.message
        if annotation is str or (annotation is None and not self.input_schema):
            return _text
        if self._has_input:
            raise TypeError(f"{self.id} has two inputs; put them in one dataclass or pydantic model")
        self._has_input = True
        if self.input_schema and not _is_model(annotation):
            return lambda turn: turn.input
        adapter = _adapter(annotation)
        self.input_schema = self.input_schema or adapter.json_schema()
        return lambda turn: _validated(adapter, turn.input)

    def call(self, turn: Turn) -> Any:
        return self.function(**{name: get(turn) for name, get in self._getters.items()})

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
