"""What messages and artifacts hold, and its JSON form."""

import base64
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

Json = dict[str, Any]


@dataclass(frozen=True)
class File:
    """A file, carried in the message."""

    content: bytes
    media_type: str = "application/octet-stream"
    name: str | None = None


@dataclass(frozen=True)
class Link:
    """A file, named by its URL. Nothing fetches it."""

    url: str
    media_type: str = "application/octet-stream"
    name: str | None = None


@dataclass(frozen=True)
class Data:
    """Any JSON value. Output that is not text or a file is data without this too."""

    value: Any


Part = str | File | Link | Data


@dataclass(frozen=True)
class Message:
    """One thing said by the caller or the agent."""

    parts: list[Part]
    from_caller: bool = True
    metadata: Json = field(default_factory=dict)

    @property
    def text(self) -> str:
        """Its text parts and text files in UTF-8, with a line break between two."""
        return "\n".join(_texts(self.parts))


@dataclass(frozen=True)
class Artifact:
    """A named output of the task."""

    id: str
    parts: list[Part]
    name: str | None = None
    description: str | None = None
    metadata: Json = field(default_factory=dict)

    @property
    def text(self) -> str:
        """Its text, end to end."""
        return "".join(_texts(self.parts))


@dataclass(frozen=True)
class Progress:
    """Yield it to tell the caller how the work is going."""

    note: Any


@dataclass(frozen=True)
class Reply:
    """Return or yield it to answer with a message instead of a task."""

    content: Any


def _texts(parts: Iterable[Part]) -> Iterable[str]:
    for part in parts:
        if isinstance(part, str):
            yield part
        elif isinstance(part, File) and part.media_type.startswith("text/"):
            with suppress(UnicodeDecodeError):
                yield part.content.decode("utf-8-sig")


def read_part(part: Json) -> Part:
    if "text" in part:
        return str(part["text"])
    if "data" in part:
        return Data(part["data"])
    described = part.get("mediaType", "application/octet-stream"), part.get("filename")
    return Link(part["url"], *described) if "url" in part else File(base64.b64decode(part["raw"]), *described)


def read_message(message: Json) -> Message:
    return Message(
        [read_part(it) for it in message["parts"]], message["role"] == "ROLE_USER", message.get("metadata", {})
    )


def read_artifact(artifact: Json) -> Artifact:
    parts, described = [read_part(it) for it in artifact["parts"]], (artifact.get("name"), artifact.get("description"))
    return Artifact(artifact["artifactId"], parts, *described, artifact.get("metadata", {}))


def write_part(value: Any) -> Json:
    if isinstance(value, str):
        return {"text": value}
    if isinstance(value, bytes | bytearray):
        value = File(bytes(value))
    if isinstance(value, File):
        return {"raw": base64.b64encode(value.content).decode(), "mediaType": value.media_type, "filename": value.name}
    if isinstance(value, Link):
        return {"url": value.url, "mediaType": value.media_type, "filename": value.name}
    return {"data": value.value if isinstance(value, Data) else value}


def write_content(value: Any) -> Json:
    """The fields of a line that carries `value`, which is one part or a whole message."""
    if isinstance(value, Message):
        return {"parts": [write_part(part) for part in value.parts], "metadata": value.metadata}
    return {"parts": [write_part(value)]}


def write_artifact(artifact: Artifact) -> Json:
    described = {"name": artifact.name, "description": artifact.description, "metadata": artifact.metadata}
    return {"artifactId": artifact.id, "parts": [write_part(part) for part in artifact.parts], **described}
