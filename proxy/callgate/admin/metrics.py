"""Prometheus metrics derived from audit records. No label value comes from a client, model or provider."""

import itertools
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector, disable_created_metrics
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.exposition import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from prometheus_client.registry import Collector
from starlette.requests import Request
from starlette.responses import Response

from callgate.admin.proxy import RunningProxy
from callgate.wire.dialects import DIALECTS

HOLD_BUCKETS = (0.001, 0.005, 0.025, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300)
RESPONSE_BUCKETS = (0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300, 600)
TOKENS = {"input_tokens": "input", "output_tokens": "output", "cached_tokens": "cached"}
REJECTIONS = {"keys_rejected": "keys", "certificates_rejected": "certificates"}
# Cardinality limits. Rule ids and error codes come from the operator and from Callgate, so these are a safeguard.
MAX_RULES = 2000
MAX_OUTCOMES = 100


class _CardinalityLimiter:
    """Limits a label's cardinality: once `max_values` are known, new values map to `other`."""

    def __init__(self, max_values: int) -> None:
        self._max_values = max_values
        self._seen: set[str] = set()

    def __call__(self, value: str) -> str:
        if len(self._seen) < self._max_values:
            self._seen.add(value)
        return value if value in self._seen else "other"


class _ProxyCollector(Collector):
    """Collects the metrics that are read from the proxy at scrape time."""

    def __init__(self, proxy: RunningProxy) -> None:
        self._proxy = proxy

    def collect(self) -> Iterator[Metric]:
        proxy = self._proxy
        waiting = proxy.approvals.count_pending_requests() if proxy.approvals else 0
        store = proxy.store.health
        yield GaugeMetricFamily("callgate_open_streams", "Requests in progress.", proxy.open_streams())
        yield GaugeMetricFamily("callgate_approvals_waiting", "Pending approval requests.", waiting)
        yield GaugeMetricFamily(
            "callgate_suspensions", "Active suspensions.", len(proxy.suspensions.list_suspensions())
        )
        yield GaugeMetricFamily("callgate_store_up", "0 if the last use of the store failed.", int(store.available))
        yield CounterMetricFamily("callgate_store_failures", "Uses of the store that failed.", store.failure_count)
        yield CounterMetricFamily(
            "callgate_jwks_fetch_failures", "Fetches of the JWKS that failed.", proxy.authenticator.jwks_failures
        )


class Metrics:
    def __init__(self, proxy: RunningProxy) -> None:
        self._upstreams = frozenset(proxy.config.upstreams)
        # Without `agents` there is no such label. The top-level policy has the empty value.
        agent_label = ("agent",) if proxy.config.agents else ()
        self._agent_values: dict[str | None, tuple[str, ...]] = {None: ("",) if agent_label else ()}
        self._agent_values |= {name: (name,) for name in proxy.config.agents}
        self._rule = _CardinalityLimiter(MAX_RULES)
        self._outcome = _CardinalityLimiter(MAX_OUTCOMES)
        registry = CollectorRegistry()
        self._registry = registry
        ProcessCollector(registry=registry)
        disable_created_metrics()  # type: ignore[no-untyped-call]

        # `labels()` costs more than an update, so its results are cached.
        def create_counter(name: str, description: str, *labels: str) -> Callable[..., Counter]:
            return cache(Counter(f"callgate_{name}", description, labels, registry=registry).labels)

        def create_histogram(
            name: str, description: str, label: str, buckets: tuple[float, ...]
        ) -> Callable[..., Histogram]:
            return cache(Histogram(f"callgate_{name}", description, [label], registry=registry, buckets=buckets).labels)

        self._requests = create_counter("requests", "Requests that ended.", "upstream", "api", "outcome", *agent_label)
        self._calls = create_counter("tool_calls", "Tool calls judged.", "verdict", "released", *agent_label)
        self._verdicts = create_counter(
            "rule_verdicts", "Tool calls that each rule decided.", "rule", "verdict", *agent_label
        )
        self._tokens = create_counter("tokens", "Tokens that providers reported.", "upstream", "kind", *agent_label)
        self._cost = create_counter("cost_usd", "Cost of the requests whose cost is known.", "upstream", *agent_label)
        self._hold = create_histogram("hold_seconds", "How long a tool call was held.", "verdict", HOLD_BUCKETS)
        self._time_to_first_token = create_histogram(
            "first_token_seconds", "Time to a reply's first token.", "upstream", RESPONSE_BUCKETS
        )
        self._duration = create_histogram("request_seconds", "Time to a request's end.", "upstream", RESPONSE_BUCKETS)
        self._policy_reload_failures = Counter(
            "callgate_policy_reload_failures", "Policies rejected at reload.", registry=registry
        )
        self._reload_failures = create_counter("reload_failures", "Keys or certificates rejected at reload.", "what")
        for what in REJECTIONS.values():  # An alert on an increase needs the series to start at zero.
            self._reload_failures(what)
        # Admission rejects a request before its upstream is known; a gated request can also fail later.
        self._requests("none", "none", "audit_unavailable", *self._agent_values[None])
        for agent in self._agent_values.values():
            for upstream, dialect in itertools.product(self._upstreams, DIALECTS):
                self._requests(upstream, dialect.name, "audit_unavailable", *agent)
            for verdict, released in itertools.product(("allow", "ask", "deny"), ("true", "false")):
                self._calls(verdict, released, *agent)
        stale = Gauge("callgate_policy_stale", "1 if the last reload was rejected.", agent_label, registry=registry)
        self._stale = {name: stale.labels(*values) if values else stale for name, values in self._agent_values.items()}
        registry.register(_ProxyCollector(proxy))

    def observe_record(self, record: dict[str, Any]) -> None:
        match record["type"]:
            case "tool_use" if "receipt" not in record:
                self._count_call(record)
            case "done" | "error":
                self._count_request(record)
            case "system" if record["event"] == "policy_rejected":
                self._policy_reload_failures.inc()
                self._stale[record.get("agent")].set(1)
            case "system" if record["event"] in REJECTIONS:
                self._reload_failures(REJECTIONS[record["event"]]).inc()
            case "system" if record["event"] == "policy_loaded":
                self._stale[record.get("agent")].set(0)

    async def serve_metrics(self, request: Request) -> Response:
        return Response(generate_latest(self._registry), media_type=CONTENT_TYPE_PLAIN_0_0_4)

    def _count_call(self, record: dict[str, Any]) -> None:
        verdict = record["verdict"]
        agent = self._agent_values[record.get("agent")]
        self._calls(verdict, "true" if record["released"] else "false", *agent).inc()
        for rule in record.get("rules", ()):
            self._verdicts(self._rule(rule), verdict, *agent).inc()
        if (held := record.get("held_ms")) is not None:
            self._hold(verdict).observe(held / 1000)

    def _count_request(self, record: dict[str, Any]) -> None:
        upstream = record["upstream"] if record.get("upstream") in self._upstreams else "none"
        agent = self._agent_values[record.get("agent")]
        self._requests(upstream, record.get("api") or "none", self._outcome(record.get("code", "done")), *agent).inc()
        stats = record["stats"]
        if "duration_ms" in stats:
            self._duration(upstream).observe(stats["duration_ms"] / 1000)
        if "ttft_ms" in stats:
            self._time_to_first_token(upstream).observe(stats["ttft_ms"] / 1000)
        if "total_cost_usd" in stats:
            self._cost(upstream, *agent).inc(stats["total_cost_usd"])
        for name in TOKENS.keys() & stats.keys():
            self._tokens(upstream, TOKENS[name], *agent).inc(stats[name])
