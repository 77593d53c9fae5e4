"""One proxy process, with its listeners, resource usage and audit log."""

import asyncio
import contextlib
import json
import subprocess
import sys
import time
from collections.abc import AsyncIterator, Iterator, Mapping
from pathlib import Path

from callgate.demo.mock_responses import Json
from callgate.service.memory import IDLE_INTERVAL_SECONDS, POOL_EXPIRY_INTERVALS
from dev.bench import loopback
from dev.bench.loopback import HOST, Message, find_free_port
from dev.bench.process import Process, start_process
from dev.soak import checks
from dev.soak.checks import ResourceUsage, Violation
from dev.soak.client import wait_with_timeout

CALLGATE = [sys.executable, "-m", "callgate"]
ADMIN_TOKEN = "the-admin-token-of-the-soak"
RETRYABLE_STATUSES = (503, 504)
RETRY_SECONDS = 40  # Longer than a killed proxy's claim on an approval request.
MEMORY_RELEASE_SECONDS = 3 * IDLE_INTERVAL_SECONDS  # After this, a proxy with no connections has released its memory.
IDLE_RELEASE_SECONDS = (
    POOL_EXPIRY_INTERVALS + 3
) * IDLE_INTERVAL_SECONDS  # After this, an idle proxy has released its memory.


class Replica:
    proxy: Process

    def __init__(self, directory: Path, log_path: Path, store_port: int | None = None) -> None:
        """`directory` is the working directory, which receives the process's output."""
        self.port = find_free_port()
        self.admin_port = find_free_port()
        self.name = directory.name
        self.log_path = log_path
        self.kill_count = 0
        self._directory = directory
        self._store_port = store_port
        self._environment: dict[str, str] = {}
        self._processes = contextlib.AsyncExitStack()

    @contextlib.asynccontextmanager
    async def run_proxy(self, environment: Mapping[str, str]) -> AsyncIterator[None]:
        self._environment = {
            "CALLGATE_LISTEN": f"{HOST}:{self.port}",
            "CALLGATE_ADMIN__LISTEN": f"{HOST}:{self.admin_port}",
            "CALLGATE_AUDIT__TO": str(self.log_path),
            **environment,
        }
        self._directory.mkdir()
        async with self._processes:
            await self._start_proxy()
            yield

    async def _start_proxy(self) -> None:
        process = start_process([*CALLGATE, "serve"], self._directory, self._environment)
        self.proxy = await self._processes.enter_async_context(process)
        await self.proxy.wait_until_ready(self.port, "/readyz")

    async def kill_and_restart_proxy(self) -> None:
        """Sends SIGKILL, and starts a new proxy with the same store and audit log."""
        self.kill_count += 1
        self.proxy.child.kill()
        await asyncio.to_thread(self.proxy.child.wait)
        await self._start_proxy()

    async def send_admin_request(self, path: str, payload: Json | None = None) -> Message:
        """Sends a GET to the admin API, or a POST if there is a `payload`."""
        method, body = ("GET", b"") if payload is None else ("POST", json.dumps(payload).encode())
        async with loopback.open_client(self.admin_port) as client:
            return await client.send_request(
                loopback.encode_request(method, path, body, {"authorization": f"Bearer {ADMIN_TOKEN}"})
            )

    async def post_with_retries(self, path: str, payload: Json) -> Message:
        """Posts to the admin API, retrying for RETRY_SECONDS while the proxy, store or audit log is unavailable."""
        deadline = time.monotonic() + RETRY_SECONDS
        response = Message()
        while time.monotonic() < deadline:
            with contextlib.suppress(ConnectionError):
                response = await self.send_admin_request(path, payload)
                if response.complete and response.status not in RETRYABLE_STATUSES:
                    break
            await asyncio.sleep(0.5)
        return response

    async def wait_for_status(self, path: str, status: int, seconds: float) -> bool:
        """Returns whether a GET of `path` returns `status` within `seconds`."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while True:
                    async with loopback.open_client(self.port) as client:
                        if (await client.send_request(loopback.encode_request("GET", path))).status == status:
                            return True
                    await asyncio.sleep(0.01)
        return False

    def get_resource_usage(self) -> ResourceUsage:
        """Returns memory and descriptor usage, excluding the store's descriptors, which are bounded and stay open."""
        view = self.proxy.process_info
        pooled = sum(each.raddr[1:] == (self._store_port,) for each in view.net_connections())
        files = sum(".sqlite" in each.path for each in view.open_files())
        return ResourceUsage(self.proxy.get_rss_bytes() / 1e6, view.num_fds() - pooled - files)

    async def get_idle_usage(self, start: ResourceUsage, slack: float) -> ResourceUsage:
        """Returns an idle proxy's usage, after waiting for its memory to fall within `slack` MB of `start`."""
        await wait_with_timeout(
            lambda: self.proxy.get_rss_bytes() / 1e6 <= start.megabytes + slack, IDLE_RELEASE_SECONDS
        )
        return self.get_resource_usage()

    def describe_usage(self, start: ResourceUsage) -> str:
        end = self.get_resource_usage()
        return (
            f"{start.megabytes:.0f} MB at the start, {self.proxy.get_peak_rss_bytes() / 1e6:.0f} at its peak and "
            f"{end.megabytes:.0f} at the end; "
            f"{start.descriptors} descriptors at the start and {end.descriptors} at the end"
        )

    def is_idle(self) -> bool:
        """Returns whether the proxy has no client or provider connection."""
        return {each.raddr.port for each in self.proxy.process_info.net_connections() if each.raddr} <= {
            self._store_port
        }

    def _list_log_files(self) -> list[Path]:
        return [*sorted(self.log_path.parent.glob(f"{self.log_path.name}.[0-9]*")), self.log_path]

    def read_records(self) -> list[Json]:
        return [json.loads(line) for log in self._list_log_files() for line in log.read_bytes().splitlines()]

    def check_shutdown(self) -> Iterator[Violation]:
        """Checks the exit status, output and audit log of a stopped proxy."""
        if self.proxy.child.returncode or "Traceback" in self.proxy.output.read_text():
            yield checks.VERIFIED, f"the proxy exited with {self.proxy.child.returncode}; see {self.proxy.output}"
        verified = subprocess.run(
            [*CALLGATE, "audit", "verify", *self._list_log_files()], capture_output=True, text=True
        )
        if verified.returncode:
            yield checks.VERIFIED, verified.stdout + verified.stderr
