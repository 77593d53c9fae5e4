"""The `limits` section."""

from typing import Annotated, Any, Literal

from pydantic import PositiveInt, model_validator

from callgate.config.units import Duration, Section, Size
from callgate.yamlfile import AnyCase

MIB = 2**20
PRESETS = {"short": {"idle": "30s", "total": "5m"}, "long": {"idle": "30m", "total": "6h"}}


class Limits(Section):
    preset: Annotated[Literal["short", "default", "long"], AnyCase] = "default"
    """Sets `idle` and `total`: short is 30s and 5m, long is 30m and 6h."""
    idle: Duration = 600
    """The maximum time without data from the provider."""
    total: Duration = 3600
    """The maximum duration of a request, including any wait for approval."""
    client: Duration = 60
    """The maximum time for a client to send its request, or to leave part of the response unread."""
    drain: Duration = 25
    """How long open streams may continue after SIGTERM."""
    keepalive: Duration = 10
    """The maximum time without data to a streaming client, after which a keep-alive is sent."""
    progress: Duration = 5
    """The minimum time between two `partial` records of a request."""
    events: PositiveInt = 1_000_000
    """The maximum number of events in one response."""
    calls: PositiveInt = 1000
    """The maximum number of tool calls in one response."""
    event_bytes: Size = 32 * MIB
    """The maximum size of one event."""
    argument_bytes: Size = 8 * MIB
    """The maximum size of one call's arguments."""
    held_bytes: Size = 64 * MIB
    """The maximum size that one response buffers after its first call, and of an unstreamed response."""
    total_held_bytes: Size = 512 * MIB
    """The maximum size that all open requests buffer together. Above it, new requests get a 503."""
    reply_bytes: Size = 512 * MIB
    """The maximum size of one response."""
    request_bytes: Size = 64 * MIB
    """The maximum size of one request body, after decompression."""
    streams: PositiveInt = 2000
    """The maximum number of concurrent requests. Above it, new requests get a 503."""

    @model_validator(mode="before")
    @classmethod
    def _apply_preset(cls, values: Any) -> Any:
        return PRESETS.get(str(values.get("preset")).lower(), {}) | values if isinstance(values, dict) else values
