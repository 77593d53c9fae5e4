"""Client-side response parsers, one module per API. They share no code with the gate that they verify."""

from collections.abc import Callable

import jiter

from callgate.demo import mock_responses
from callgate.demo.mock_responses import Json
from dev.bench.loopback import Message
from dev.bench.parsing import anthropic, chat, converse, gemini, interactions, ollama, responses
from dev.bench.parsing.result import Call, ParsedResponse

__all__ = ["Call", "ParsedResponse", "parse_response"]

_READERS: dict[str, Callable[[Json, ParsedResponse], None]] = {
    "chat": chat.read_event,
    "responses": responses.read_event,
    "anthropic": anthropic.read_event,
    "gemini": gemini.read_event,
    "interactions": interactions.read_event,
    "ollama": ollama.read_event,
    "converse": converse.read_event,
    "invoke": anthropic.read_event,
}


def parse_response(api: str, response: Message) -> ParsedResponse:
    parsed = ParsedResponse()
    for payload in _split_payloads(api, response):
        if payload == b"[DONE]":
            parsed.finished |= api == "chat"
            continue
        try:
            event = jiter.from_json(payload)
            if event.get("error"):
                parsed.error = event if isinstance(event["error"], str) else event["error"]
            elif "__type" in event:  # AWS errors have no enclosing `error` object.
                parsed.error = event
            else:
                _READERS[api](event, parsed)
        except ValueError, LookupError, AttributeError, TypeError:
            parsed.unreadable = True
    return parsed


def _split_payloads(api: str, response: Message) -> list[bytes]:
    scripted = mock_responses.APIS[api]
    if scripted.content_type in response.headers.get("content-type", ""):
        return scripted.unwrap_frames(response.body)
    return [response.body] if response.complete else []
