"""Checks the invariants of receipts, lookups, stored responses and suspensions."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence, Set
from dataclasses import dataclass

from callgate.demo.mock_responses import Json
from dev.soak.checks import LOOKED_UP, RECEIPTED, STORED, SUSPENSION, Outcome, Violation, is_store_disrupted
from dev.soak.kinds import LOOKUP_TOOL, SUSPENDED


@dataclass(frozen=True, eq=False)
class SuspensionState:
    """One period in the suspension of the agent `suspect`. A turn is checked only if it lies within one period."""

    is_active: bool | None = False
    """None while a change may not have reached every replica."""


def check_suspension(outcome: Outcome, state: SuspensionState) -> Iterator[Violation]:
    if outcome.case.kind.agent != "suspect" or state.is_active is None:
        return
    if (outcome.ending in SUSPENDED) != state.is_active:
        yield SUSPENSION, f"it ends in {outcome.ending} while is_active is {state.is_active}"


def check_executed_once(follow_ups: Sequence[Outcome]) -> Iterator[Violation]:
    """Checks that exactly one of the identical executions in `follow_ups` ran. Their rule allows one call in all."""
    endings = [outcome.ending for outcome in follow_ups if outcome.case.kind_name == "executed"]
    if endings and endings.count("done") != 1 and not is_store_disrupted(follow_ups):
        yield RECEIPTED, f"{follow_ups[0].case.session}: the executions of one released call ended in {endings}"


def check_receipts(released: Sequence[Json]) -> Iterator[Violation]:
    """Checks that each receipt in the records `released` is for a model's call in its session, and is used once."""
    issued = Counter(_get_receipt_key(record, "request_id") for record in released if "execution" not in record)
    consumed = Counter(_get_receipt_key(record, "receipt") for record in released if "receipt" in record)
    for key in consumed - issued:
        yield RECEIPTED, f"the call {key} was released {issued[key]} times, and covered {consumed[key]} executions"


def _get_receipt_key(record: Json, id_field: str) -> tuple[str, str, str]:
    return record[id_field], record["session_id"], record["tool_name"]


def check_lookups(released: Iterable[Json], open_orders: Set[str]) -> Iterator[Violation]:
    """Checks the records `released` against `open_orders`, the sessions whose lookup the service answered so."""
    for record in released:
        if record["tool_name"] == LOOKUP_TOOL:
            statuses = [lookup["status"] for lookup in record.get("lookups", ())]
            if statuses != ["found"] or record["session_id"] not in open_orders:
                yield LOOKED_UP, f"{record['session_id']} had a call released with the lookups {statuses}"


def check_stored_responses(
    outcomes: Sequence[Outcome], released: Iterable[Json], request_counts: Counter[int]
) -> Iterator[Violation]:
    """Checks each identical request against its first turn. `request_counts` has the provider's count per case."""
    first_ids = {each.case.number: each.request_id for each in outcomes if each.case.kind_name == "stored"}
    sources = {record["request_id"]: record["stored_from"] for record in released if "stored_from" in record}
    for outcome in outcomes:
        if outcome.case.kind_name == "identical request" and not is_store_disrupted([outcome]):
            source, count = sources.get(outcome.request_id), request_counts[outcome.case.first_number]
            if (source, count) != (first_ids[outcome.case.first_number], 1):
                yield STORED, f"{outcome.case}: `stored_from` is {source}, and the provider got {count} requests"
