"""The kinds of test case, with the acceptable results of each."""

from dataclasses import dataclass, replace

from callgate.demo.mock_responses import APIS

MODEL_APIS = tuple(APIS)
EXECUTION_APIS = ("mcp", "authzen")
"""The APIs in which the client asks to execute one call, and no model takes part."""
ALL_APIS = MODEL_APIS + EXECUTION_APIS
AGENTS = ("worker", "suspect")
"""Each is also the name of its user."""

ALLOWED = frozenset({"done"})
DENIED = frozenset({"tool_call_denied"})
DISCONNECTED = frozenset({"client_closed"})
PENDING = frozenset({"tool_call_needs_approval"})
OVERLOADED = frozenset({"overloaded"})
STORE_DOWN = frozenset({"store_unavailable"})
LOG_DOWN = frozenset({"audit_unavailable"})
SUSPENDED = frozenset({"suspended"})


@dataclass(frozen=True)
class CaseKind:
    weight: float
    """Its approximate percentage of all turns. With 0, it is never selected at random."""
    tools: tuple[str, ...]
    """The tools that the model calls in each attempt. The policy is in `dev.soak.policy`."""
    expected_results: frozenset[str]
    """The acceptable results in the audit log: `done`, or an error code."""
    withheld: bool = False
    disconnects: bool = False
    """Whether the client disconnects before the response ends."""
    max_requests: int = 1
    """The maximum number of requests that the provider or the MCP server may receive."""
    unsent: bool = False
    """Whether the client sends an incomplete request."""
    is_durable: bool = False
    """Whether it uses the replica with durable approval requests."""
    follow_ups: tuple[str, ...] = ()
    """The kinds of the turns that then repeat the same call concurrently, in the same session."""
    apis: tuple[str, ...] = MODEL_APIS
    agent: str | None = None
    """The caller's agent, or None for the top-level policy."""
    crosses_replicas: bool = False
    """Whether this follow-up may use a replica other than that of its first turn."""


def _build_fault_kind(weight: float, *codes: str) -> CaseKind:
    """Returns a kind whose calls the policy allows, so that only the gate can withhold them."""
    return CaseKind(weight, ("look", "look"), frozenset(codes), withheld=True)


def _build_mcp_fault_kind(weight: float, *codes: str) -> CaseKind:
    """Returns a kind whose call is released to an MCP server that returns no result."""
    return CaseKind(weight, ("look",), frozenset(codes), apis=("mcp",))


def _build_execution_kind(tool: str, expected_results: frozenset[str]) -> CaseKind:
    """Returns the kind of a follow-up that executes the call which its first turn delivered."""
    return CaseKind(0, (tool,), expected_results, apis=EXECUTION_APIS, agent="worker", crosses_replicas=True)


KINDS = {
    "text": CaseKind(10, (), ALLOWED),
    "allowed": CaseKind(20, ("look",), ALLOWED, apis=ALL_APIS),
    "parallel": CaseKind(8, ("look", "look", "look"), ALLOWED),
    "huge event": CaseKind(0.2, ("look",), ALLOWED),
    "huge argument": CaseKind(0.2, ("look",), ALLOWED),
    "slow provider": CaseKind(4, ("look",), ALLOWED),
    "slow sender": CaseKind(2, ("look",), ALLOWED, apis=ALL_APIS),
    "slow reader": CaseKind(0.5, ("look",), ALLOWED),
    "counted": CaseKind(6, ("pay",), ALLOWED | DENIED, apis=ALL_APIS),
    "summed": CaseKind(6, ("transfer", "transfer"), ALLOWED | DENIED),
    "summed at the tool": CaseKind(2, ("transfer",), ALLOWED | DENIED, apis=EXECUTION_APIS),
    "reloaded": CaseKind(5, ("flip",), ALLOWED | DENIED, apis=ALL_APIS),
    "denied": CaseKind(5, ("wipe",), DENIED, withheld=True, apis=ALL_APIS),
    "denied argument": CaseKind(3, ("open",), DENIED, withheld=True, apis=ALL_APIS),
    "denied among allowed": CaseKind(3, ("look", "wipe", "look"), DENIED, withheld=True),
    "noticed": CaseKind(5, ("mail",), ALLOWED, withheld=True),
    "retried": CaseKind(5, ("guess",), ALLOWED, withheld=True, max_requests=2),
    "retries exhausted": CaseKind(2, ("guess",), DENIED, withheld=True, max_requests=3),
    "retry cut off": CaseKind(
        1, ("guess",), frozenset({"stream_cut", "malformed_reply"}), withheld=True, max_requests=2
    ),
    "approved": CaseKind(1, ("refund", "look"), ALLOWED),
    "refused": CaseKind(1, ("look", "refund"), DENIED, withheld=True),
    "approval timeout": CaseKind(0.3, ("refund",), DENIED, withheld=True, apis=ALL_APIS),
    "disconnect while pending": CaseKind(
        0.5, ("refund",), DISCONNECTED, withheld=True, disconnects=True, apis=ALL_APIS
    ),
    "approved once": CaseKind(0.5, ("refund",), ALLOWED, follow_ups=("repeated", "repeated"), apis=ALL_APIS),
    "repeated": CaseKind(0, ("refund",), DENIED, apis=ALL_APIS),
    "disconnect at approval": CaseKind(
        0.5, ("refund",), ALLOWED | DISCONNECTED, disconnects=True, follow_ups=("resumed", "resumed"), apis=ALL_APIS
    ),
    "resumed": CaseKind(0, ("refund",), ALLOWED | DENIED, apis=ALL_APIS),
    "durable": CaseKind(
        0.3, ("refund",), PENDING, is_durable=True, follow_ups=("consumes approval",) * 3, apis=ALL_APIS
    ),
    "durable after disconnect": CaseKind(
        0.3,
        ("refund",),
        DISCONNECTED | PENDING,
        disconnects=True,
        is_durable=True,
        follow_ups=("consumes approval",) * 3,
        apis=ALL_APIS,
    ),
    "consumes approval": CaseKind(0, ("refund",), ALLOWED | DENIED | PENDING, is_durable=True, apis=ALL_APIS),
    "reworded": CaseKind(0, ("refund",), ALLOWED | PENDING, is_durable=True),
    "remembered": CaseKind(0.3, ("restart",), ALLOWED, follow_ups=("covered", "covered"), apis=ALL_APIS),
    "covered": CaseKind(0, ("restart",), ALLOWED, crosses_replicas=True, apis=ALL_APIS),
    "stored": CaseKind(0.3, ("refund",), PENDING, is_durable=True, follow_ups=("identical request",)),
    "identical request": CaseKind(0, ("refund",), ALLOWED, is_durable=True),
    "shipped": CaseKind(2, ("ship",), ALLOWED, agent="worker", follow_ups=("edited", "executed", "executed")),
    "executed": _build_execution_kind("ship", ALLOWED | DENIED),
    "edited": replace(_build_execution_kind("ship", DENIED), withheld=True),
    "approved before execution": CaseKind(
        0.3, ("refund",), ALLOWED, agent="worker", follow_ups=("executed after approval",)
    ),
    "executed after approval": _build_execution_kind("refund", ALLOWED),
    "lookup allows": CaseKind(2, ("cancel",), ALLOWED, apis=ALL_APIS),
    "lookup denies": CaseKind(1, ("cancel",), DENIED, withheld=True, apis=ALL_APIS),
    "lookup fails": CaseKind(0.5, ("cancel",), frozenset({"lookup_unavailable"}), withheld=True, apis=ALL_APIS),
    "allowed for an agent": CaseKind(1, ("purge",), ALLOWED, apis=ALL_APIS, agent="worker"),
    "denied for an agent": CaseKind(1, ("look",), DENIED, withheld=True, apis=ALL_APIS, agent="worker"),
    "denied without an agent": CaseKind(1, ("purge",), DENIED, withheld=True, apis=ALL_APIS),
    "suspendable": CaseKind(2, ("purge",), ALLOWED | SUSPENDED, apis=ALL_APIS, agent="suspect"),
    "ambiguous message": replace(_build_mcp_fault_kind(1.5, "bad_request"), withheld=True, max_requests=0),
    "server crash": _build_mcp_fault_kind(1, "stream_cut", "upstream_unreachable"),
    "server stall": _build_mcp_fault_kind(0.3, "upstream_timeout"),
    "disconnect while executing": replace(_build_mcp_fault_kind(0.5, "client_closed"), disconnects=True),
    "untrusted": replace(_build_fault_kind(0.3, "upstream_unreachable"), max_requests=0),
    "over capacity": replace(_build_fault_kind(0, "overloaded"), max_requests=0),
    "reset": _build_fault_kind(3, "stream_cut", "upstream_unreachable"),
    "reset at once": _build_fault_kind(1, "upstream_unreachable"),
    "stall": _build_fault_kind(1, "upstream_timeout"),
    "malformed event": _build_fault_kind(3, "malformed_reply"),
    "cut off": _build_fault_kind(3, "stream_cut", "malformed_reply"),
    "out of tokens": _build_fault_kind(2, "tool_call_incomplete"),
    "oversized event": _build_fault_kind(0.15, "limit_exceeded"),
    "provider error": _build_fault_kind(1, "provider_error"),
    "stalled sender": replace(_build_fault_kind(0.3, "bad_request"), max_requests=0, unsent=True),
    "disconnect while sending": replace(
        _build_fault_kind(1, "client_closed"), disconnects=True, max_requests=0, unsent=True
    ),
    "disconnect while waiting": replace(_build_fault_kind(2, "client_closed"), disconnects=True),
    "random disconnect": CaseKind(3, ("look",), ALLOWED | DISCONNECTED, disconnects=True, apis=ALL_APIS),
    "never reads": replace(_build_fault_kind(0.05, "client_closed"), disconnects=True),
}
RANDOM_KINDS = tuple(name for name, kind in KINDS.items() if kind.weight)
FAULT_INJECTION_KINDS = set(RANDOM_KINDS).union(*(kind.follow_ups for kind in KINDS.values()))
HEALTHY_KINDS = ("summed", "allowed", "denied", "text", "parallel", "retried", "noticed", "counted", "approved")
"""The kinds without a provider or client fault."""
APPROVAL_TOOLS = frozenset({"refund", "restart"})
LOOKUP_TOOL = "cancel"
ONLY_STREAMED = ("oversized event", "never reads")
# These depend on an HTTP request's bytes, its socket's buffer size or connection setup.
ONLY_HTTP = (
    "untrusted",
    "slow sender",
    "stalled sender",
    "disconnect while sending",
    "slow reader",
    "never reads",
    "reset at once",
)
