"""Runs cases through the proxies, coordinating the client, provider and approver, and records the outcomes."""

import asyncio
import contextlib
import itertools
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

from callgate.demo.mock_responses import Json
from dev.bench.process import BenchmarkError
from dev.soak import approvals, checks, execution, features
from dev.soak.approver import SimulatedApprover
from dev.soak.cases import Case
from dev.soak.checks import Outcome, Violation
from dev.soak.client import SoakClient, wait_with_timeout
from dev.soak.deployment import Deployment
from dev.soak.features import SuspensionState
from dev.soak.history import Delivery
from dev.soak.kinds import STORE_DOWN
from dev.soak.mcp_server import McpServer
from dev.soak.policy import ACCOUNT_LIMIT
from dev.soak.provider import Provider
from dev.soak.replica import Replica
from dev.soak.run import Result
from dev.soak.websocket import SocketProvider, WebSocketClient

TURN_TIMEOUT_FACTOR = 12  # In multiples of the proxy's timeout.


class CaseRunner:
    def __init__(self, deployment: Deployment, timeout: float, tasks: asyncio.TaskGroup) -> None:
        """In `deployment`, the last replica serves the kinds that are `is_durable`, and the first other approvals."""
        self.provider = Provider()
        self.sockets = SocketProvider(self.provider)
        self.mcp_server = McpServer(self.provider, [replica.log_path for replica in deployment.replicas])
        self.outcomes: list[Outcome] = []
        self.max_open = 0
        self.suspension = SuspensionState()
        self.latest_delivery: Delivery | None = None
        self._open = 0
        self._deployment = deployment
        self._replicas = deployment.replicas
        self._timeout = timeout
        self._approver = SimulatedApprover(deployment.replicas, tasks)
        self._violations: list[Violation] = []

    async def run_cases(self, cases: Iterator[Case], streams: int) -> None:
        replicas = itertools.islice(itertools.cycle(self._replicas), streams)
        await asyncio.gather(*(self._run_stream(cases, replica) for replica in replicas))

    async def run_case(self, case: Case, replica: Replica, disconnect: asyncio.Event | None = None) -> Outcome:
        """Runs `case` on a new connection to `replica`."""
        with contextlib.closing(self._create_client(replica)) as client:
            return await self._run_on_client(client, case, replica, disconnect)

    async def _run_stream(self, cases: Iterator[Case], replica: Replica) -> None:
        with contextlib.closing(self._create_client(replica)) as client:
            for case in cases:
                outages_ended = self._deployment.outages_ended
                if case.needs_approval:
                    await self.run_with_approver(case)
                elif (await self._run_on_client(client, case, replica)).calls and case.kind.follow_ups:
                    await self._run_follow_ups(case, replica, outages_ended)

    async def run_with_approver(self, case: Case) -> Outcome:
        """Runs `case` and its follow-ups, and returns the outcome of `case`."""
        replica = self._replicas[-1 if case.kind.is_durable else 0]
        outages_ended = self._deployment.outages_ended
        async with self._approver.track_case(case) as ticket:
            first = await self.run_case(case, replica, ticket.may_disconnect)
            ticket.first_turn_ended.set()
            if case.kind.is_durable and first.ending not in STORE_DOWN:
                await wait_with_timeout(lambda: ticket.response_task, self._timeout)
            if not ticket.response_task:
                return first
            is_approved = await ticket.response_task
            if ticket.approval and self._deployment.get_outage_since(outages_ended) == "store":
                ticket.approval.accepted_count = 0  # The restart may have lost an approval that was accepted.
            if not case.kind.follow_ups:
                return first
            # After an outage or a timeout in the first turn, the follow-ups have no expected result.
            if case.kind.disconnects or (is_approved and first.ending in case.kind.expected_results):
                outcomes = await self._run_follow_ups(case, replica, outages_ended)
                if case.kind.is_durable and is_approved:
                    self._violations += approvals.check_approval_consumed(outcomes)
            return first

    async def _run_follow_ups(self, first: Case, replica: Replica, outages_ended: int) -> list[Outcome]:
        """Runs the follow-ups of `first`, which began on `replica` when the outage counter was `outages_ended`."""
        outage = self._deployment.get_outage_since(outages_ended)
        start = self._replicas.index(replica) + 1
        next_replicas = itertools.islice(itertools.cycle(self._replicas), start, None)
        outcomes = await asyncio.gather(
            *(
                self.run_case(
                    replace(each, outage=outage), next(next_replicas) if each.kind.crosses_replicas else replica
                )
                for each in first.build_follow_ups()
            )
        )
        self._violations += features.check_executed_once(outcomes)
        return outcomes

    async def _run_on_client(
        self, client: SoakClient, case: Case, replica: Replica, disconnect: asyncio.Event | None = None
    ) -> Outcome:
        deployment = self._deployment
        outages_ended = deployment.outages_ended
        suspension = self.suspension
        started_at = time.time()
        self._open += 1
        self.max_open = max(self.max_open, self._open)
        try:
            response = await client.run_case(case, disconnect)
        except OSError as error:
            raise BenchmarkError(f"The proxy refuses connections: {error}") from None
        self._open -= 1
        outage = deployment.get_outage_since(outages_ended)
        check_response = execution.check_response if case.is_execution else checks.check_response
        outcome = check_response(replace(case, outage=outage or case.outage), response)
        if deployment.store:
            outcome.store_generation = None if outage else outages_ended
        if suspension is self.suspension:
            outcome.add_violations(features.check_suspension(outcome, suspension))
        if outcome.ending == "done" and outcome.calls and not (case.over_websocket or case.is_follow_up):
            self.latest_delivery = Delivery(outcome, replica, started_at)
        self.outcomes.append(outcome)
        return outcome

    def _create_client(self, replica: Replica) -> SoakClient:
        return SoakClient(
            replica.port,
            self.provider,
            TURN_TIMEOUT_FACTOR * self._timeout,
            WebSocketClient(replica.port, self.sockets),
        )

    async def wait_until_idle(self) -> None:
        """Waits for idle proxies and reports leaked upstream responses. Closes the pooled upstream connections."""
        await wait_with_timeout(lambda: not self._list_open_responses(), self._timeout)
        self._violations += [
            (checks.UPSTREAM, f"the response of case {number} is open") for number in self._list_open_responses()
        ]
        self.provider.close_connections()
        self.mcp_server.close_connections()
        await wait_with_timeout(lambda: all(replica.is_idle() for replica in self._replicas), self._timeout)
        await asyncio.sleep(0.3)

    async def check_approval_requests(self) -> None:
        self._violations += await self._approver.check_approval_requests()

    def _list_open_responses(self) -> list[int]:
        abandoned = self.provider.left_open.items()
        return [*self.sockets.left_open, *(number for number, out in abandoned if not out.closed.is_set())]

    def check_results(self, result: Result) -> list[list[Json]]:
        """Checks all outcomes against the stopped replicas' audit logs, and returns each log's records."""
        logs = [list(self.sockets.assign_records_to_cases(replica.read_records())) for replica in self._replicas]
        records = [record for log in logs for record in log]
        provider = self.provider
        violations = result.violations
        violations += self._violations
        violations += [violation for outcome in self.outcomes for violation in outcome.violations]
        violations += [
            (checks.ISOLATED, f"the request of case {number} contained another marker") for number in provider.mixed
        ]
        violations += [
            (checks.RETRIED, f"the retry of case {number} names no denial")
            for number in provider.retries_without_denial
        ]
        violations += checks.check_records(self.outcomes, records, provider.requests)
        violations += checks.check_sums(self.outcomes, ACCOUNT_LIMIT)
        violations += approvals.check_approvals(records, self._approver.approvals)
        violations += checks.check_limit(records, self._deployment.payments * (2 if self._deployment.store else 1))
        for replica in self._replicas:
            violations += replica.check_shutdown()
        endings = (record.get("code", "done") for record in records if record["type"] in ("done", "error"))
        result.figures |= {
            "calls delivered": f"{sum(outcome.calls for outcome in self.outcomes):,}",
            "records": f"{len(records):,}",
            "endings": format_counts(endings),
        }
        if approval_counts := format_counts(record["approval"] for record in records if "approval" in record):
            result.figures["approvals"] = approval_counts
        return logs


def format_counts(names: Iterator[str | None]) -> str:
    return ", ".join(f"{name} {count:,}" for name, count in Counter(names).most_common())
