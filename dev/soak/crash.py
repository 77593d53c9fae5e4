"""The crash test: SIGKILL between the approval of a stored response and its release."""

import asyncio
import contextlib
import itertools
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from callgate.demo.mock_responses import Json
from dev.bench.parsing import parse_response
from dev.soak import checks, upstreams
from dev.soak.approver import submit_response
from dev.soak.cases import Case
from dev.soak.checks import Outcome, Violation
from dev.soak.client import SoakClient
from dev.soak.deployment import Deployment, StoreServer
from dev.soak.kinds import PENDING
from dev.soak.provider import Provider
from dev.soak.run import Result, Settings
from dev.soak.runner import TURN_TIMEOUT_FACTOR, format_counts
from dev.soak.websocket import SocketProvider

INVARIANTS = (
    checks.APPROVED,
    checks.RESOLVED_ONCE,
    checks.RECORDED,
    checks.CORRECT_RESPONSE,
    checks.ISOLATED,
    checks.VERIFIED,
)
KILL_POINTS = ("after approval", "during release", "during approval")
CONCURRENT_REPEATS = 2
TURNS_PER_CASE = 1 + CONCURRENT_REPEATS  # A kill during release adds more.


@dataclass
class Refund:
    """One case, whose identical request is repeated until the stored response is released."""

    case: Case
    kill_point: str
    approval_id: str | None = None
    outcomes: list[Outcome] = field(default_factory=list)
    was_interrupted: bool = False
    """Whether a kill ended one of its requests."""

    @property
    def is_delivered(self) -> bool:
        return any(outcome.calls for outcome in self.outcomes)


class CrashTest:
    def __init__(self, settings: Settings, directory: Path, tasks: asyncio.TaskGroup) -> None:
        self._settings = settings
        self._directory = directory
        self._deployment = Deployment(directory, 1, None if settings.sqlite else StoreServer.find_installed(directory))
        (self._replica,) = self._deployment.replicas
        self._provider = Provider()
        self._result = Result(INVARIANTS)

    async def run_scenario(self) -> Result:
        settings = self._settings
        round_count = max(1, settings.turns // (TURNS_PER_CASE * settings.streams))
        approvals = {"timeout": f"{settings.timeout / 4}s", "keep": "1h", "max_waiting": settings.turns}
        cases = (Case.generate_case(settings.seed, number, ["reworded"]) for number in itertools.count())
        refunds: list[Refund] = []
        async with (
            upstreams.serve_upstreams(
                self._provider, SocketProvider(self._provider), self._directory, settings.timeout
            ) as served,
            self._deployment.run_replicas(served, {}, [approvals]),
        ):
            for kill_point in itertools.islice(itertools.cycle(KILL_POINTS), round_count):
                refunds += [Refund(case, kill_point) for case in itertools.islice(cases, settings.streams)]
                await self._run_round(refunds[-settings.streams :], kill_point)
        self._check_results(refunds, round_count)
        return self._result

    async def _run_round(self, refunds: list[Refund], kill_point: str) -> None:
        await asyncio.gather(*map(self._send_request, refunds))
        approvals = [asyncio.create_task(self._approve_request(refund)) for refund in refunds]
        if kill_point == "during approval":
            await self._kill_proxy_during(approvals, refunds[0].case)
        await asyncio.gather(*approvals)
        if kill_point == "after approval":
            await self._replica.kill_and_restart_proxy()
        if kill_point == "during release":
            repeats = [asyncio.create_task(self._send_request(refund)) for refund in refunds]
            await self._kill_proxy_during(repeats, refunds[0].case)
            await asyncio.gather(*repeats)
        await asyncio.gather(*map(self._send_request, refunds * CONCURRENT_REPEATS))

    async def _kill_proxy_during(self, tasks: list[asyncio.Task[None]], case: Case) -> None:
        """Kills the proxy once a seeded number of `tasks`, at most half, have finished."""
        finished_count = case.create_rng("kill").randint(1, max(1, len(tasks) // 2))
        for task in itertools.islice(asyncio.as_completed(tasks), finished_count):
            await task
        await self._replica.kill_and_restart_proxy()

    async def _send_request(self, refund: Refund) -> None:
        case = refund.case
        client = SoakClient(self._replica.port, self._provider, TURN_TIMEOUT_FACTOR * self._settings.timeout)
        kill_count = self._replica.kill_count
        try:
            with contextlib.closing(client):
                response = await client.run_case(case)
        except ConnectionError:
            if kill_count == self._replica.kill_count:
                raise
            refund.was_interrupted = True
            return
        outcome = checks.check_response(case, response)
        if not response.complete and kill_count != self._replica.kill_count:
            refund.was_interrupted = True
            outcome.violations = [each for each in outcome.violations if each[0] != checks.ENDED]
        if not refund.outcomes and outcome.ending in PENDING:
            refund.approval_id = parse_response(case.api, response).error["approval_id"]
        refund.outcomes.append(outcome)

    async def _approve_request(self, refund: Refund) -> None:
        status = None
        if refund.approval_id:
            status = (await submit_response(self._replica, refund.approval_id, "approve")).status
        if status != 200:
            self._result.violations.append((checks.RESOLVED_ONCE, f"{refund.case}: approving it returned {status}"))

    def _check_results(self, refunds: list[Refund], kill_count: int) -> None:
        records = self._replica.read_records()
        released: dict[str, list[Json]] = {}
        for record in checks.get_released_records(records):
            released.setdefault(record["session_id"], []).append(record)
        results = Counter[str]()
        for refund in refunds:
            releases = released.get(refund.case.session, [])
            self._result.violations += check_refund(refund, releases)
            results[
                "delivered" if refund.is_delivered else "recorded only" if releases else "consumed without a record"
            ] += 1
        for start in range(0, len(refunds), self._settings.streams):
            self._result.violations += check_round(refunds[start : start + self._settings.streams])
        self._result.violations += self._replica.check_shutdown()
        outcomes = [outcome for refund in refunds for outcome in refund.outcomes]
        self._result.figures |= {
            "turns": f"{len(outcomes):,}",
            "kills": str(kill_count),
            "store": "Valkey or Redis" if self._deployment.store else "SQLite",
            "approvals": format_counts(results.elements()),
            "reclaimed": str(sum(record.get("event") == "reclaimed" for record in records)),
            "endings": format_counts(outcome.ending or "interrupted" for outcome in outcomes),
        }


def check_refund(refund: Refund, releases: list[Json]) -> Iterator[Violation]:
    """Checks `refund` against `releases`, the audit records of its session's released calls.

    `check_response` has compared each delivered call with the provider's first response, which it never repeats.
    """
    label = f"{refund.case}, killed {refund.kill_point}"
    deliveries = [outcome for outcome in refund.outcomes if outcome.calls]
    for outcome in refund.outcomes:
        yield from outcome.violations
    if len(deliveries) > 1 or len(releases) > 1:
        yield checks.APPROVED, f"{label}: {len(deliveries)} deliveries and {len(releases)} records of release"
    if any(record.get("question") != refund.approval_id for record in releases):
        yield checks.APPROVED, f"{label}: a call was released without its approval"
    if {each.request_id for each in deliveries} - {record["request_id"] for record in releases}:
        yield checks.RECORDED, f"{label}: a call was delivered without a record"
    # A killed request may have committed after its record. The client's repeat must then raise a new approval request.
    is_requested_again = any(outcome.ending in PENDING for outcome in refund.outcomes[1:])
    if not deliveries and not (releases and refund.was_interrupted and is_requested_again):
        yield checks.RESOLVED_ONCE, f"{label}: the approval was lost"


def check_round(refunds: list[Refund]) -> Iterator[Violation]:
    """Checks that the kill during `refunds` lost at most one approval, since a process serializes its commits."""
    if (lost_count := sum(not refund.is_delivered for refund in refunds)) > 1:
        yield checks.RESOLVED_ONCE, f"one kill {refunds[0].kill_point} lost {lost_count} approvals"
