"""The benchmark's mock provider, which sends precomputed frames at a fixed interval."""

import asyncio
import contextlib
import json
import ssl
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass, field

import trustme

from dev.bench.loopback import EVENTS, HOST, JSON, Message, Responder, Server

SCRIPT_HEADER = "x-bench-script"


@dataclass
class ResponseScript:
    frames: Sequence[bytes]
    gap: float = 0
    """Seconds between frames."""
    pause_at: int | None = None
    """The index of the frame before which each stream waits for `resume`."""
    paused: asyncio.Semaphore = field(default_factory=lambda: asyncio.Semaphore(0))
    resume: asyncio.Event = field(default_factory=asyncio.Event)
    content_type: bytes = EVENTS

    @classmethod
    def from_json(cls, body: object) -> ResponseScript:
        return cls([json.dumps(body).encode()], content_type=JSON)


class PacedProvider(Server):
    """Serves the script named in the request's `SCRIPT_HEADER`, or `main` by default."""

    def __init__(self) -> None:
        super().__init__(self._handle_request)
        self.scripts: dict[str, ResponseScript] = {}
        self.last_request = Message()
        self.ca_certificate = ""
        """The PEM CA certificate that a peer must trust for TLS. Empty for plain HTTP."""

    @property
    def url(self) -> str:
        return f"{'https' if self.ca_certificate else 'http'}://{HOST}:{self.port}"

    @contextlib.asynccontextmanager
    async def listen_with_tls(self) -> AsyncIterator[None]:
        authority = trustme.CA()
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        authority.issue_cert(HOST).configure_cert(context)
        self.ca_certificate = authority.cert_pem.bytes().decode()
        async with self.listen_on_loopback(context):
            yield

    async def _handle_request(self, request: Message, responder: Responder) -> None:
        if not request.chunks and SCRIPT_HEADER not in request.headers:  # A readiness probe.
            await responder.send_headers()
            await responder.send_chunk(last=True)
            return
        self.last_request = request
        script = self.scripts[request.headers.get(SCRIPT_HEADER, "main")]
        await responder.send_headers(script.content_type)
        for number, frame in enumerate(script.frames):
            if number == script.pause_at:
                script.paused.release()
                await script.resume.wait()
            if script.gap and number:
                await asyncio.sleep(script.gap)
            await responder.send_chunk(frame, last=number == len(script.frames) - 1)
