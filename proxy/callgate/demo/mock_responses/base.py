"""A model turn, and the base class that serializes it for one API."""

import base64
import json
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

Json = dict[str, Any]
INPUT_TOKENS = 12
OUTPUT_TOKENS = 7
TOTAL_TOKENS = INPUT_TOKENS + OUTPUT_TOKENS


@dataclass(frozen=True)
class Turn:
    text: str = ""
    calls: Sequence[tuple[str, Mapping[str, Any]]] = ()
    thought: str = ""
    id: str = "one"
    fragment_length: int = 8
    """The number of characters in each streamed fragment."""

    @property
    def signature(self) -> str:
        """The provider's signature for `thought`."""
        return base64.b64encode(f"signed {self.id}".encode()).decode()

    def split_text(self, text: str) -> list[str]:
        return [text[start : start + self.fragment_length] for start in range(0, len(text), self.fragment_length)]

    def list_calls(self) -> list[tuple[str, str, str]]:
        """Returns each call's id, name and argument text."""
        return [(f"call_{self.id}_{n}", name, json.dumps(values)) for n, (name, values) in enumerate(self.calls)]


class ScriptedApi(ABC):
    """Simulates one API's provider. The defaults assume server-sent events and a request with `messages`."""

    name: str
    """The name of the corresponding dialect."""
    title: str
    path: str
    """The path of a streaming request."""
    content_type = "text/event-stream"
    ending: Sequence[bytes] = ()
    """The frames that follow the last event."""
    has_call_ids = True

    def build_request(self, prompt: str, *, streamed: bool) -> tuple[str, Json]:
        """Returns the path and body of a first-turn request."""
        return self.path, {"model": "demo", "stream": streamed, "messages": [{"role": "user", "content": prompt}]}

    @abstractmethod
    def build_body(self, turn: Turn) -> Json: ...

    @abstractmethod
    def build_events(self, turn: Turn) -> Iterable[Json]: ...

    def encode_event(self, event: Json) -> bytes:
        return encode_server_sent_event(event)

    def wrap_data(self, data: bytes) -> bytes:
        """Returns a frame that contains `data`, which need not be a valid event."""
        return b"data: %b\n\n" % data

    def unwrap_frames(self, stream: bytes) -> list[bytes]:
        """Returns the data of each complete frame in `stream`."""
        frames = stream.replace(b"\r\n", b"\n").split(b"\n\n")[:-1]
        return [line[5:].strip() for frame in frames for line in frame.split(b"\n") if line.startswith(b"data:")]

    def parse_stream(self, stream: bytes) -> list[Json]:
        return [json.loads(data) for data in self.unwrap_frames(stream) if data != b"[DONE]"]

    def encode_stream(self, events: Iterable[Json]) -> list[bytes]:
        """Returns the frames of a complete stream."""
        return [*map(self.encode_event, events), *self.ending]


def dump_compact(value: object) -> bytes:
    return json.dumps(value, separators=(",", ":")).encode()


def encode_server_sent_event(event: Json, type_key: str = "type") -> bytes:
    kind = event.get(type_key)
    name = f"event: {kind}\n" if isinstance(kind, str) else ""
    return b"%bdata: %b\n\n" % (name.encode(), dump_compact(event))
