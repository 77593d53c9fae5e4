"""Runs the replicas and their shared store, with operator actions such as reloads and outages."""

import asyncio
import contextlib
import json
import shutil
import signal
from collections.abc import AsyncIterator, Iterator, Sequence
from pathlib import Path

from callgate.demo.mock_responses import Json
from dev.bench import loopback
from dev.bench.loopback import HOST, find_free_port
from dev.bench.process import START_SECONDS, start_process
from dev.soak.cases import EVENT_BYTES, Outage
from dev.soak.client import wait_with_timeout
from dev.soak.kinds import AGENTS
from dev.soak.policy import BAD_POLICIES, build_agent_policy, build_policy
from dev.soak.replica import ADMIN_TOKEN, Replica


class StoreServer:
    """A Valkey or Redis server without persistence, so a restart resets every counter."""

    def __init__(self, program: str, directory: Path) -> None:
        self.port = find_free_port()
        self._directory = directory
        self._stack = contextlib.AsyncExitStack()
        self._command = [program, "--bind", HOST, "--port", str(self.port), "--save", ""]

    @classmethod
    def find_installed(cls, directory: Path) -> StoreServer | None:
        program = shutil.which("valkey-server") or shutil.which("redis-server")
        return cls(program, directory) if program else None

    async def start_server(self) -> None:
        await self._stack.enter_async_context(start_process(self._command, self._directory))
        async with asyncio.timeout(START_SECONDS):
            while True:
                with contextlib.suppress(ConnectionError):
                    async with loopback.open_client(self.port):
                        return
                await asyncio.sleep(0.02)

    async def stop_server(self) -> None:
        await self._stack.aclose()


class Deployment:
    """Replicas that share one config file, its policies and its store."""

    def __init__(
        self, directory: Path, payments: int, store: StoreServer | None = None, replica_count: int = 1
    ) -> None:
        """If `store` is None, the replicas share a SQLite file. That and the audit logs are in the directory `data`."""
        self.store = store
        self.payments = payments
        self.data = directory / "data"
        self.data.mkdir()
        self.replicas = [
            Replica(directory / f"replica-{number}", self.data / f"audit-{number}.jsonl", store.port if store else None)
            for number in range(1, replica_count + 1)
        ]
        self.policies = ["allow"]
        """The loaded policies, in the format of the `sent` parameter of `check_reloads`."""
        self.outages: list[Outage] = []
        """Every outage that has started."""
        self.outages_ended = 0
        self._directory = directory

    @contextlib.asynccontextmanager
    async def run_replicas(
        self, settings: Json, limits: Json, approvals: Sequence[Json], rotate: str = "4MiB"
    ) -> AsyncIterator[None]:
        """`settings` has further config keys, and `approvals` has that section of the config for each replica."""
        config = settings | {
            "policy": "policy.yaml",
            "agents": {name: {"who": {"user": name}, "policy": "agent.yaml"} for name in AGENTS},
            "identity": {"trust_headers": True},
            "limits": {"event_bytes": EVENT_BYTES, **limits},
            "audit": {"rotate": rotate},
            "admin": {"token": ADMIN_TOKEN},
            "approvals": {"remember_in": "data/remembered.yaml"},
        }
        config_path = self._directory / "config.yaml"
        async with contextlib.AsyncExitStack() as stack:
            if self.store:
                config["store"] = f"redis://{HOST}:{self.store.port}"
                stack.push_async_callback(self.store.stop_server)
                await self.store.start_server()
            config_path.write_text(json.dumps(config))
            (self._directory / "policy.yaml").write_text(build_policy("allow", self.payments))
            (self._directory / "agent.yaml").write_text(build_agent_policy())
            for replica, section in zip(self.replicas, approvals, strict=True):
                environment = {f"CALLGATE_APPROVALS__{key.upper()}": str(value) for key, value in section.items()}
                environment |= {"CALLGATE_CONFIG": str(config_path), "XDG_STATE_HOME": str(self.data)}
                await stack.enter_async_context(replica.run_proxy(environment))
            yield

    @contextlib.contextmanager
    def mark_outage(self, outage: Outage) -> Iterator[None]:
        """Marks an outage for the block. Overlapping turns may end in the errors that it causes."""
        self.outages.append(outage)
        yield
        self.outages_ended += 1

    def get_outage_since(self, outages_ended: int) -> Outage | None:
        """Returns the latest outage that overlaps the period since the counter had the value `outages_ended`."""
        return self.outages[-1] if len(self.outages) > outages_ended else None

    async def reload_policy(self) -> None:
        """Loads the next policy in the cycle deny, invalid, allow, invalid, and waits for each replica to log it."""
        count = len(self.policies)
        flip = ("bad", "deny", "bad", "allow")[count % 4]
        self.policies.append(flip)
        text = BAD_POLICIES[count % len(BAD_POLICIES)] if flip == "bad" else build_policy(flip, self.payments)
        (self._directory / "policy.yaml").write_text(text)
        for replica in self.replicas:
            replica.proxy.child.send_signal(signal.SIGHUP)
        # On a timeout, `check_reloads` reports the missing audit record.
        await wait_with_timeout(lambda: min(map(_count_reloads, self.replicas)) >= count, 60)


def _count_reloads(replica: Replica) -> int:
    """Returns how often `replica` has reloaded or rejected the top-level policy."""
    lines = replica.proxy.output.read_text().splitlines()
    return sum(("policy reloaded" in line or "POLICY REJECTED" in line) and "agent" not in line for line in lines)
