"""The description of one API for the differential test."""

import contextlib
import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from tests.support.wire import harness

UNKNOWN = object()


class ObservedCall(NamedTuple):
    """A call that an SDK yielded. A field is `UNKNOWN` if the event does not contain it."""

    name: object = UNKNOWN
    arguments: object = UNKNOWN


@dataclass(frozen=True)
class ApiSpec:
    name: str
    streams: list[list[dict]]
    """Valid streams, which are mutated and also supply events and keys for the mutations."""
    bodies: list[dict]
    """The same for non-streamed responses."""
    connect: Callable[[str], contextlib.AbstractContextManager]
    """Creates the official SDK's client for a base URL."""
    stream_readers: list[Callable[..., Iterator[list[ObservedCall]]]]
    """Each sends one request with the client, and yields the calls in each event or snapshot."""
    body_readers: list[Callable[..., Iterator[list[ObservedCall]]]]
    encode: Callable[[list[dict]], bytes] = lambda events: b"".join(map(encode_server_sent_event, events))
    cases: int = 300
    """The number of mutated responses in a default run. It is lower for slow SDKs."""


def encode_server_sent_event(event):
    return (
        harness.encode_sse(event)
        if isinstance(event.get("type"), str)
        else b"data: %b\n\n" % json.dumps(event).encode()
    )


def parse_arguments(text):
    """Parses argument `text` as a client would."""
    try:
        return json.loads(text)
    except TypeError, ValueError:
        return text


def get_field(holder, name):
    """Returns the attribute or key `name`, since SDKs represent unexpected objects as dicts."""
    return holder.get(name) if isinstance(holder, dict) else getattr(holder, name, None)


def get_entries(holder, name):
    value = get_field(holder, name)
    return value if isinstance(value, list) else []
