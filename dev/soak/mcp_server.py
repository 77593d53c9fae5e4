"""The mock MCP server, which looks up each call in the audit logs at the moment it arrives."""

import asyncio
import hashlib
import json
from collections.abc import Iterator, Sequence
from pathlib import Path

from callgate.demo.mock_responses import Json, encode_server_sent_event
from callgate.demo.mock_responses.base import dump_compact
from dev.bench.loopback import EVENTS, JSON, Message, Responder
from dev.soak.cases import Case
from dev.soak.checks import EXECUTED, Violation
from dev.soak.execution import build_result
from dev.soak.provider import MockServer, Provider

UNANSWERED_KINDS = ("server crash", "server stall", "disconnect while executing")


class LogFollower:
    """Reads the lines that are appended to the audit log at `path`, across rotations."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._archive_number = 1  # The number that the file being read has, or will have after its rotation.
        self._offset = 0

    def read_new_lines(self) -> Iterator[bytes]:
        while True:
            archive = self._path.with_name(f"{self._path.name}.{self._archive_number:06}")
            data = self._read_tail(self._path)
            if not archive.exists():  # Tested after the read, so that `data` is not from a later file.
                self._offset += (length := data.rfind(b"\n") + 1)
                yield from data[:length].splitlines()
                return
            yield from self._read_tail(archive).splitlines()
            self._archive_number += 1
            self._offset = 0

    def _read_tail(self, path: Path) -> bytes:
        try:
            with path.open("rb") as file:
                file.seek(self._offset)
                return file.read()
        except FileNotFoundError:  # A rotation has renamed the file, and not yet created the next.
            return b""


class McpServer(MockServer):
    def __init__(self, provider: Provider, log_paths: Sequence[Path]) -> None:
        """`provider` stores the cases, their request counts and their open responses."""
        super().__init__(self._handle_request)
        self.violations: list[Violation] = []
        self._provider = provider
        self._logs = [LogFollower(path) for path in log_paths]
        self._unused_releases: set[tuple[str, str, str]] = set()

    def _consume_release(self, body: bytes) -> bool:
        """Returns whether `body` is a call with a record of release that no earlier call has used."""
        for line in (line for log in self._logs for line in log.read_new_lines() if b'"execution"' in line):
            record = json.loads(line)
            if record.get("released") and "tool_id" in record:
                self._unused_releases.add((record["tool_id"], record["tool_name"], record["arguments_sha256"]))
        match json.loads(body):
            case {"id": number, "params": {"name": name, "arguments": arguments}}:
                release = str(number), name, hashlib.sha256(dump_compact(arguments)).hexdigest()
                is_recorded = release in self._unused_releases
                self._unused_releases.discard(release)
                return is_recorded
        return False

    async def _handle_request(self, request: Message, responder: Responder) -> None:
        if not self._consume_release(request.body):
            self.violations.append((EXECUTED, f"the server got {request.body[:200]!r}"))
            responder.reset_connection()
            return
        case = self._provider.cases[json.loads(request.body)["id"]]
        self._provider.requests[case.number] += 1
        await self._send_response(case, responder)

    async def _send_response(self, case: Case, responder: Responder) -> None:
        rng = case.create_rng("writes")
        body = _encode_stream(case) if case.streamed else dump_compact(build_result(case))
        cut = rng.randrange(len(body) - 2)
        if case.kind_name not in UNANSWERED_KINDS or rng.random() < 0.7:
            await responder.send_headers(EVENTS if case.streamed else JSON)
            await responder.send_chunk(body[:cut])
        if case.kind_name == "server crash":
            responder.reset_connection()
        elif case.kind_name in UNANSWERED_KINDS:
            self._provider.left_open[case.number] = responder
        else:
            await asyncio.sleep(rng.uniform(0, 0.02))
            await responder.send_chunk(body[cut:], last=True)


def _encode_stream(case: Case) -> bytes:
    params = {"progressToken": case.marker, "progress": 1}
    progress: Json = {"jsonrpc": "2.0", "method": "notifications/progress", "params": params}
    return encode_server_sent_event(progress) + encode_server_sent_event(build_result(case))
