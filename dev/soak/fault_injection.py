"""The fault-injection test: a warm-up with one turn of each kind, a long random mix, and the final checks."""

import asyncio
import itertools
import json
import sys
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from callgate.demo.mock_responses import Json
from dev.soak import checks, features, history, upstreams
from dev.soak.cases import Case
from dev.soak.checks import ResourceUsage
from dev.soak.client import wait_until
from dev.soak.deployment import Deployment, StoreServer
from dev.soak.features import SuspensionState
from dev.soak.history import Delivery
from dev.soak.kinds import EXECUTION_APIS, FAULT_INJECTION_KINDS, KINDS, MODEL_APIS, RANDOM_KINDS
from dev.soak.replica import MEMORY_RELEASE_SECONDS, Replica
from dev.soak.run import Result, Settings
from dev.soak.runner import TURN_TIMEOUT_FACTOR, CaseRunner, format_counts

INVARIANTS = (
    *checks.COMMON_INVARIANTS,
    checks.LIMITED,
    checks.RESOLVED_ONCE,
    checks.TRUSTED,
    checks.RELOADED,
    checks.EXECUTED,
    checks.RECEIPTED,
    checks.LOOKED_UP,
    checks.STORED,
    checks.AGENT_POLICY,
    checks.SUSPENSION,
    checks.HISTORY,
    checks.NO_LEAKS,
)
FIRST_WAVE = 0.1  # A fraction of the run.
RELOADS = 12
REPORT_EVERY = 2000
PROBE_ATTEMPTS = 5
HISTORY_INTERVAL_SECONDS = 0.5
API_GROUPS = (MODEL_APIS, *((api,) for api in EXECUTION_APIS))
RELEASE_FIELDS = ("execution", "receipt", "lookups", "stored_from", "agent")


class FaultInjectionTest:
    """Runs two replicas on one store. Only the second has `approvals.keep`, so that both lifecycles are tested."""

    def __init__(self, settings: Settings, directory: Path, tasks: asyncio.TaskGroup) -> None:
        store = None if settings.sqlite else StoreServer.find_installed(directory)
        self._settings = settings
        self._directory = directory
        self._deployment = Deployment(directory, max(2, settings.turns // 400), store, replica_count=2)
        self._replicas = self._deployment.replicas
        self._runner = CaseRunner(self._deployment, settings.timeout, tasks)
        self._result = Result(INVARIANTS)
        self._numbers = itertools.count()
        self._progress = 0.0
        """The elapsed fraction of the turns or of the minutes, whichever is greater."""

    async def run_scenario(self) -> Result:
        runner = self._runner
        streams = self._settings.streams
        timeout = f"{self._settings.timeout}s"
        limits = {"idle": timeout, "client": timeout, "keepalive": "0.3s", "progress": "0.3s"}
        capacity = max(2000, 4 * streams)
        # Under saturation, an approval takes about 40 event loop iterations, each of which serves all streams.
        approval_timeout = self._settings.timeout * min(1 + streams // 100, TURN_TIMEOUT_FACTOR - 2)
        request_scoped = {"timeout": f"{approval_timeout}s", "max_waiting": capacity}
        durable = {"timeout": f"{self._settings.timeout / 4}s", "keep": "1h", "max_waiting": capacity}
        async with (
            upstreams.serve_upstreams(
                runner.provider, runner.sockets, self._directory, self._settings.timeout, runner.mcp_server
            ) as served,
            self._deployment.run_replicas(served, limits | {"streams": capacity}, [request_scoped, durable]),
        ):
            await runner.wait_until_idle()
            initial_usage = self._get_resource_usage()
            await self._run_warm_up()
            baseline_usage = await self._run_measured_phase()
            await self._check_store_recovered()
            await runner.wait_until_idle()
            await runner.check_approval_requests()
            await runner.wait_until_idle()
            for replica in self._replicas:
                before = ResourceUsage(baseline_usage[replica].megabytes, initial_usage[replica].descriptors)
                idle_usage = await replica.get_idle_usage(before, self._settings.slack)
                self._result.violations += checks.check_resource_usage(before, idle_usage, self._settings.slack)
                first_wave = f"{before.megabytes:.0f} MB at rest after the first wave"
                self._result.figures[replica.name] = f"{replica.describe_usage(initial_usage[replica])}; {first_wave}"
        self._check_results()
        return self._result

    def _get_resource_usage(self) -> dict[Replica, ResourceUsage]:
        return {replica: replica.get_resource_usage() for replica in self._replicas}

    def _get_cpu_seconds(self) -> float:
        return sum(replica.proxy.get_cpu_seconds() for replica in self._replicas)

    async def _run_warm_up(self) -> None:
        """Runs each kind in one model API and in each execution API, if it supports them."""
        cases = [
            Case.generate_case(self._settings.seed, next(self._numbers), [name], apis)
            for name in RANDOM_KINDS
            for apis in API_GROUPS
            if not set(apis).isdisjoint(KINDS[name].apis)
        ]
        await self._runner.run_cases(iter(cases), len(cases))

    async def _run_measured_phase(self) -> dict[Replica, ResourceUsage]:
        """Runs the measured phase, and returns each replica's resource usage after the first wave."""
        runner = self._runner
        warm_up = len(runner.outcomes)
        started_at = time.monotonic()
        cpu = self._get_cpu_seconds()
        baseline_usage, *_ = await asyncio.gather(
            self._run_both_waves(), self._reload_policies(), self._suspend_across_store_restart(), self._query_history()
        )
        cpu = self._get_cpu_seconds() - cpu
        self._result.figures |= {
            "turns": f"{len(runner.outcomes) - warm_up:,} after a warm-up of {warm_up:,}, {runner.max_open} at once",
            "time": f"{time.monotonic() - started_at:.0f} s, and {cpu:.0f} s of the proxies' CPU",
        }
        return baseline_usage

    async def _run_both_waves(self) -> dict[Replica, ResourceUsage]:
        """Returns the usage between the waves. Python's allocator retains memory, so only later growth is a leak."""
        cases = self._generate_cases()
        first_wave = itertools.takewhile(lambda _: self._progress < FIRST_WAVE, cases)
        await self._runner.run_cases(first_wave, self._settings.streams)
        await self._runner.wait_until_idle()
        await asyncio.sleep(MEMORY_RELEASE_SECONDS)
        baseline_usage = self._get_resource_usage()
        await self._runner.run_cases(cases, self._settings.streams)
        return baseline_usage

    def _generate_case(self) -> Case:
        return Case.generate_case(self._settings.seed, next(self._numbers))

    def _generate_cases(self) -> Iterator[Case]:
        started_at = time.monotonic()
        warm_up = len(self._runner.outcomes)
        for count in itertools.count():
            seconds = time.monotonic() - started_at
            turn_count = max(count, len(self._runner.outcomes) - warm_up)  # The outcomes include follow-ups.
            self._progress = max(turn_count / self._settings.turns, seconds / 60 / self._settings.minutes)
            if self._progress >= 1:
                return
            if count and count % REPORT_EVERY == 0:
                self._print_progress(f"{turn_count:,} turns in {seconds:.0f} s")
            yield self._generate_case()

    def _print_progress(self, progress: str) -> None:
        """Prints progress and the latest wrong response. The audit log is checked only at the end."""
        wrong = [outcome.violations[0][1] for outcome in self._runner.outcomes if outcome.violations]
        latest = f"; the latest is {wrong[-1]}" if wrong else ""
        megabytes = " and ".join(f"{replica.proxy.get_rss_bytes() / 1e6:.0f}" for replica in self._replicas)
        print(f"{progress}, {megabytes} MB, {len(wrong)} wrong{latest}", file=sys.stderr)

    async def _wait_for_progress(self, fraction: float) -> None:
        await wait_until(lambda: self._progress >= fraction)

    async def _reload_policies(self) -> None:
        for number in range(RELOADS):
            await self._wait_for_progress(number / RELOADS)
            await self._deployment.reload_policy()

    async def _query_history(self) -> None:
        """Searches for the latest delivered call, one query after another, until the last turn has started."""
        checked: Delivery | None = None
        query_count = 0
        while self._progress < 1:
            if (delivery := self._runner.latest_delivery) and delivery is not checked:
                checked = delivery
                self._result.violations += await history.check_history(delivery)
                query_count += 1
            await asyncio.sleep(HISTORY_INTERVAL_SECONDS)
        self._result.figures["history"] = f"searched for {query_count:,} turns"

    async def _suspend_across_store_restart(self) -> None:
        """Suspends an agent on the first replica, restarts the store, and resumes the agent on the last replica."""
        await self._wait_for_progress(0.3)
        scope = {"agent": "suspect", "reason": "Soak test"}
        suspension = await self._change_suspension(self._replicas[0], "/api/suspensions", scope, is_active=True)
        if store := self._deployment.store:
            await self._wait_for_progress(0.4)
            with self._deployment.mark_outage("store"):
                await store.stop_server()
                await self._wait_for_progress(0.5)
                await store.start_server()
        await self._wait_for_progress(0.6)
        await self._probe_suspension()
        path = f"/api/suspensions/{suspension.get('id')}/resume"
        await self._change_suspension(self._replicas[-1], path, {}, is_active=False)
        await self._probe_suspension()

    async def _change_suspension(self, replica: Replica, path: str, payload: Json, *, is_active: bool) -> Json:
        """Posts `payload` to `replica`, waits for every replica to apply it, and returns the response's body."""
        self._runner.suspension = SuspensionState(is_active=None)
        response = await replica.post_with_retries(path, payload | {"actor": "operator"})
        try:
            async with asyncio.timeout(TURN_TIMEOUT_FACTOR * self._settings.timeout):
                for each in self._replicas:
                    while await _has_suspensions(each) != is_active:
                        await asyncio.sleep(0.1)
        except TimeoutError:
            description = f"{path} returned {response.status}, and did not reach every replica"
            self._result.violations.append((checks.SUSPENSION, description))
        self._runner.suspension = SuspensionState(is_active)
        return dict(json.loads(response.body))

    async def _probe_suspension(self) -> None:
        """Runs the agent on each replica and in each API group, since a short run may have no such turn in time."""
        seed = self._settings.seed
        await asyncio.gather(
            *(
                self._runner.run_case(Case.generate_case(seed, next(self._numbers), ["suspendable"], apis), replica)
                for replica in self._replicas
                for apis in API_GROUPS
            )
        )

    async def _check_store_recovered(self) -> None:
        """Checks that each replica counts a new user's call, and that an approval still reaches its call.

        A single turn may meet a store timeout or an approval timeout, so each has several attempts.
        """
        runner = self._runner
        probes = [
            *((checks.LIMITED, "counted", partial(runner.run_case, replica=replica)) for replica in self._replicas),
            (checks.RESOLVED_ONCE, "approved", runner.run_with_approver),
        ]
        for invariant, name, run_case in probes:
            for _ in range(PROBE_ATTEMPTS):
                outcome = await run_case(Case(next(self._numbers), name, "chat", is_new_user=True))
                if outcome.ending == "done":
                    break
            else:
                self._result.violations.append((invariant, f"{outcome.case}: each attempt ended in {outcome.ending}"))

    def _check_results(self) -> None:
        runner = self._runner
        outcomes = runner.outcomes
        policies = self._deployment.policies
        logs = runner.check_results(self._result)
        for log in logs:
            self._result.violations += checks.check_reloads(log, policies)
        released = [record for log in logs for record in checks.get_released_records(log)]
        self._result.violations += runner.mcp_server.violations
        self._result.violations += features.check_receipts(released)
        self._result.violations += features.check_lookups(released, runner.provider.open_orders)
        self._result.violations += features.check_stored_responses(outcomes, released, runner.provider.requests)
        played = self._runner.sockets.cases_by_session.values()
        slow_store = sum(each.ending == "store_unavailable" and not each.case.outage for each in outcomes)
        store = "restarted once" if self._deployment.store else "a SQLite file, so it was not restarted"
        self._result.figures |= {
            "kinds of turn": f"{len({outcome.case.kind_name for outcome in outcomes})} of {len(FAULT_INJECTION_KINDS)}",
            "APIs": format_counts(outcome.case.api for outcome in outcomes),
            "upstreams": format_counts(each.case.upstream for each in outcomes if each.case.api != "authzen"),
            "requests": " and ".join(f"{sum(each['type'] in ('done', 'error') for each in log):,}" for log in logs),
            "released with": format_counts(key for key in RELEASE_FIELDS for record in released if key in record),
            "over WebSocket": f"{sum(map(len, played)):,} turns on {len(played):,} connections",
            "summed turns": format_counts(
                outcome.ending for outcome in outcomes if "transfer" in outcome.case.kind.tools
            ),
            "policy reloads": f"{len(policies) - 1}, of which {policies.count('bad')} bad",
            "store": store,
            "store too slow": f"for {slow_store:,} turns while it was up",
        }


async def _has_suspensions(replica: Replica) -> bool:
    return bool(json.loads((await replica.send_admin_request("/api/suspensions")).body)["suspensions"])
