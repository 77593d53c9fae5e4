"""The store backed by a Valkey or Redis server or cluster."""

import asyncio
import contextlib
import math
import ssl
from collections.abc import AsyncIterator, Collection, Sequence
from typing import Any

from valkey.asyncio import Connection
from valkey.exceptions import ValkeyError

from callgate.store.health import StoreHealth, StoreUnavailableError
from callgate.store.operation_queue import OperationQueue
from callgate.store.sliding_window import Charge
from callgate.store.subscriptions import Subscriber, Subscriptions
from callgate.store.valkey_client import Argument, EvictionError, ValkeyClient
from callgate.store.valkey_scripts import COMPARE_AND_SET, LEASE, MEMBERS, REFUND, RESERVE
from callgate.timeouts import enforce_peer_timeout

KEY_PREFIX = "callgate:"
TIMEOUT = 1.0  # A response is buffered for the duration of the operation.
# An operation takes several event loop iterations, so a lower value limits throughput on a busy proxy.
MAX_CONCURRENT_OPERATIONS = 64
PING_INTERVAL_SECONDS = 5.0
RESUBSCRIBE_DELAY_SECONDS = 0.5


def _to_milliseconds(seconds: float) -> int:
    return math.ceil(seconds * 1000)


class ValkeyStore:
    def __init__(self, url: str) -> None:
        self._client = ValkeyClient(url)
        self.health = StoreHealth()
        self._queue = OperationQueue(self.health, MAX_CONCURRENT_OPERATIONS)
        self._channel = f"{KEY_PREFIX}messages:{self._client.database_index}"  # Pub/sub spans all databases.
        self._subscriptions = Subscriptions(self._receive_messages)

    async def reserve_charge(self, charge: Charge, max_units: int | None) -> bool:
        limit = "" if max_units is None else max_units
        return bool(await self._run_counter_script(RESERVE, charge, _to_milliseconds(charge.window_seconds), limit))

    async def refund_charge(self, charge: Charge) -> None:
        with contextlib.suppress(StoreUnavailableError):
            await self._run_counter_script(REFUND, charge)

    async def put(self, key: str, value: bytes, ttl_seconds: float) -> None:
        await self._send_command("SET", key, value, "PX", _to_milliseconds(ttl_seconds))

    async def compare_and_set(self, key: str, expected: bytes | None, value: bytes | None, ttl_seconds: float) -> bool:
        operands = (b"" if operand is None else b"=" + operand for operand in (expected, value))
        return bool(await self._run_script(COMPARE_AND_SET, key, *operands, max(1, _to_milliseconds(ttl_seconds))))

    async def get(self, keys: Sequence[str]) -> list[bytes | None]:
        return [value for values in await self._send_multi_key_command("MGET", keys) for value in values]

    async def delete(self, *keys: str) -> None:
        await self._send_multi_key_command("DEL", keys)

    async def lease_members(self, group: str, members: Collection[str], ttl_seconds: float) -> list[str]:
        return [name.decode() for name in await self._run_script(LEASE, group, _to_milliseconds(ttl_seconds), *members)]

    async def remove_member(self, group: str, member: str) -> None:
        await self._send_command("ZREM", group, member)

    async def list_members(self, group: str) -> list[str]:
        return [name.decode(errors="replace") for name in await self._run_script(MEMBERS, group)]

    async def publish_message(self, channel: str, message: bytes) -> None:
        async with self._guard_operation():
            await self._client.execute_command(None, "PUBLISH", self._channel, channel.encode() + b"\0" + message)

    def add_subscriber(self, channel: str, callback: Subscriber) -> None:
        self._subscriptions.add(channel, callback)

    async def aclose(self) -> None:
        await self._subscriptions.aclose()
        await self._client.reset_connections()

    async def _receive_messages(self) -> None:
        """Reports a gap after each failed attempt too, so subscribers fall back to polling if SUBSCRIBE is refused."""
        while True:
            connection = self._client.create_subscriber_connection()
            try:
                await self._read_subscription(connection)
            except ValkeyError, OSError:
                self._subscriptions.report_gap()
            finally:
                await connection.disconnect(nowait=True)
            await asyncio.sleep(RESUBSCRIBE_DELAY_SECONDS)

    async def _read_subscription(self, connection: Connection) -> None:
        """Dispatches messages until `connection` fails or does not answer a PING."""
        async with enforce_peer_timeout(TIMEOUT):
            await connection.send_command("SUBSCRIBE", self._channel)
            await connection.read_response(push_request=True)
        self._subscriptions.report_gap()
        while True:
            response = await connection.read_response(timeout=PING_INTERVAL_SECONDS, push_request=True)
            if response is None:
                async with enforce_peer_timeout(TIMEOUT):
                    await connection.send_command("PING")
                    response = await connection.read_response(push_request=True)
            match response:
                case [b"message", _, bytes(payload)]:
                    channel, _, message = payload.partition(b"\0")
                    self._subscriptions.dispatch_message(channel.decode(errors="replace"), message)

    async def _run_counter_script(self, script: str, charge: Charge, *arguments: Argument) -> Any:
        key = KEY_PREFIX + charge.counter_key
        async with self._guard_operation():
            # The hash tag puts both keys in one slot. A standalone server keeps the name that its stored data has.
            amounts_key = f"{KEY_PREFIX}amounts:{{{key}}}" if await self._client.detect_cluster() else f"{key}:amounts"
            command = ("EVAL", script, 2, key, amounts_key, charge.id, charge.units, *arguments)
            return await self._client.execute_command(key, *command)

    async def _run_script(self, script: str, key: str, *arguments: Argument) -> Any:
        async with self._guard_operation():
            return await self._client.execute_command(KEY_PREFIX + key, "EVAL", script, 1, KEY_PREFIX + key, *arguments)

    async def _send_command(self, name: str, key: str, *arguments: Argument) -> Any:
        async with self._guard_operation():
            return await self._client.execute_command(KEY_PREFIX + key, name, KEY_PREFIX + key, *arguments)

    async def _send_multi_key_command(self, name: str, keys: Sequence[str]) -> list[Any]:
        """Returns the responses to one command for all `keys` or, on a cluster, to one command per key."""
        if not keys:
            return []
        async with self._guard_operation():
            if not await self._client.detect_cluster():
                return [await self._client.execute_command(None, name, *(KEY_PREFIX + key for key in keys))]
            return await self._client.execute_pipeline([(KEY_PREFIX + key, (name, KEY_PREFIX + key)) for key in keys])

    @contextlib.asynccontextmanager
    async def _guard_operation(self) -> AsyncIterator[None]:
        """Applies the concurrency limit and the timeout, and raises every failure as StoreUnavailableError."""
        try:
            async with self._queue.acquire_slot(TIMEOUT):
                await self._client.detect_cluster()
                yield
        except (ValkeyError, OSError, EvictionError) as error:
            await self._client.reset_connections()
            raise self.health.record_failure(_describe_error(error)) from None
        self.health.record_success()


def _describe_error(error: Exception) -> str:
    """Omits the text of valkey-py's errors, which can quote the URL or the command."""
    if isinstance(error.__context__, ssl.SSLCertVerificationError):
        return f"TLS certificate verification failed: {error.__context__.verify_message}"
    return str(error) if isinstance(error, EvictionError) else type(error).__name__
