"""The simulated approver, which lists approval requests on the last replica and responds on any."""

import asyncio
import contextlib
import itertools
import json
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass, field

from callgate.demo.mock_responses import Json
from dev.bench.loopback import Message
from dev.soak.cases import Case
from dev.soak.checks import RESOLVED_ONCE, Violation
from dev.soak.replica import Replica

POLL_SECONDS = 0.1
MAX_KNOWN_IDS = 200  # More ids would exceed the URL length limit.


@dataclass
class SubmittedApproval:
    """An approval that the proxy did not reject, so it may have taken effect."""

    arguments_sha256: str
    grant_session: str | None = None
    """The session id of the grant, if one was requested."""
    accepted_count: int = 0
    """The number of approvers who were told that their approval took effect."""


@dataclass
class Ticket:
    """The approval requests for one ticket. The first gets the case's response, and later ones are denied."""

    case: Case
    may_disconnect: asyncio.Event = field(default_factory=asyncio.Event)
    first_turn_ended: asyncio.Event = field(default_factory=asyncio.Event)
    approval: SubmittedApproval | None = None
    response_task: asyncio.Task[bool] | None = None
    """The task that responds to the first request. Its result is whether an approval took effect."""


def get_approver_names(case: Case) -> tuple[str, ...]:
    """Returns the approvers for `case`. Half of the cases have two, who respond concurrently."""
    return ("ann", "bob") if case.create_rng("approvers").random() < 0.5 else ("ann",)


class SimulatedApprover:
    def __init__(self, replicas: Sequence[Replica], tasks: asyncio.TaskGroup) -> None:
        self.approvals: dict[str, SubmittedApproval] = {}
        self._replicas = replicas
        self._tasks = tasks
        self._tickets: dict[int, Ticket] = {}
        self._listed: set[str] = set()
        self._seen: set[str] = set()
        self._is_watching = False

    @contextlib.asynccontextmanager
    async def track_case(self, case: Case) -> AsyncIterator[Ticket]:
        ticket = self._tickets[case.number] = Ticket(case)
        if not self._is_watching:
            self._is_watching = True
            self._tasks.create_task(self._poll_requests())
        try:
            yield ticket
        finally:
            ticket.first_turn_ended.set()
            del self._tickets[case.number]

    async def check_approval_requests(self) -> list[Violation]:
        """Checks an idle proxy, on which only durable approval requests may still be pending."""
        listed = json.loads((await self._replicas[-1].send_admin_request("/api/approvals")).body)["approvals"]
        violations = [
            (RESOLVED_ONCE, f"approval request {each['id']} is still listed") for each in listed if not each["kept"]
        ]
        resolved_twice = (approval_id for approval_id, each in self.approvals.items() if each.accepted_count > 1)
        return violations + [(RESOLVED_ONCE, f"{each} was resolved twice") for each in resolved_twice]

    async def _poll_requests(self) -> None:
        while self._tickets:
            known = ",".join(list(self._listed)[:MAX_KNOWN_IDS])
            response = await self._replicas[-1].send_admin_request(f"/api/approvals?full&known={known}")
            if response.status == 200:
                requests = json.loads(response.body)["approvals"]
                self._listed = {request["id"] for request in requests}
                for request in requests:
                    if request["id"] not in self._seen:
                        self._dispatch_request(request)
            await asyncio.sleep(POLL_SECONDS)
        self._is_watching = False

    def _dispatch_request(self, request: Json) -> None:
        self._seen.add(request["id"])
        ticket = self._tickets.get(int(request["arguments"]["ticket"]))
        if ticket and not ticket.response_task:
            ticket.response_task = self._tasks.create_task(self._respond_to_first_request(ticket, request))
        else:
            self._tasks.create_task(submit_response(self._replicas[-1], request["id"], "deny"))

    async def _respond_to_first_request(self, ticket: Ticket, request: Json) -> bool:
        case = ticket.case
        ticket.may_disconnect.set()
        if case.kind.is_durable:
            await ticket.first_turn_ended.wait()
        if case.kind_name == "refused":
            await submit_response(self._replicas[-1], request["id"], "deny")
        if case.kind.withheld:
            return False
        creates_grant = case.kind_name == "remembered"
        approval = ticket.approval = self.approvals[request["id"]] = SubmittedApproval(
            request["arguments_sha256"], case.session if creates_grant else None
        )
        replicas = case.create_rng("replicas").sample(self._replicas, len(self._replicas))
        submissions = (
            submit_response(replica, request["id"], "approve", name, creates_grant)
            for name, replica in zip(get_approver_names(case), itertools.cycle(replicas))
        )
        responses = await asyncio.gather(*submissions)
        statuses = [response.status for response in responses]
        approval.accepted_count = statuses.count(200)
        if set(statuses) == {409} and all(json.loads(each.body)["error"]["status"] != "approved" for each in responses):
            del self.approvals[request["id"]]
        return any(response.status == 200 and not json.loads(response.body).get("warning") for response in responses)


async def submit_response(
    replica: Replica, approval_id: str, verb: str, name: str = "ann", creates_grant: bool = False
) -> Message:
    payload = {"approver": name, "idempotency_key": name} | ({"remember": "session"} if creates_grant else {})
    return await replica.post_with_retries(f"/api/approvals/{approval_id}/{verb}", payload)
