"""Benchmarks redaction of a 400 KB request, mostly tool results, under `preset:secrets`."""

import json
import time
from collections.abc import Callable
from pathlib import Path

import callgate
from callgate.policy import load_policy
from callgate.redaction import Redactor
from callgate.strict_json import parse_object
from callgate.wire.dialects.chat.request import ChatRequest
from dev.bench.agent_workload import SECRET
from dev.bench.run import BenchmarkRun, MetricKey

REQUEST_BYTES = 400_000
RESULT_BYTES = 4_000
# Each case builds a tool result from a slice of source code and the result's index.
CASES: dict[str, Callable[[str, int], str]] = {
    "Source code": lambda code, _: code,
    "Source code, with a token in every tenth result": lambda code, number: code + f" {SECRET}" * (number % 10 == 0),
    "Source code within JSON": lambda code, _: json.dumps({"output": code}),
}


def measure_redaction(run: BenchmarkRun) -> None:
    """Measures a cold cache, in which all results are new, and a warm cache, in which only the last one is."""
    patterns = load_policy("preset:secrets", cwd=Path.cwd()).redact
    source = "".join(path.read_text() for path in sorted(Path(callgate.__file__).parent.rglob("*.py")))
    redactor = Redactor()
    redactor.add_values(f"a-key-that-the-proxy-holds-{number}" for number in range(5))

    def measure_milliseconds(results: list[str]) -> float:
        data = json.dumps({"messages": [{"role": "tool", "content": result} for result in results]}).encode()
        body = parse_object(data, exact=False)
        start = time.thread_time()
        redacted = redactor.redact_request(data, body, patterns, ChatRequest.find_tool_results)
        elapsed = time.thread_time() - start
        if SECRET.encode() in (redacted.data if redacted else data):
            raise RuntimeError("a token was not redacted")
        return elapsed * 1e3

    measure_milliseconds([source[-REQUEST_BYTES:]])  # Warm-up: RE2 builds its DFA lazily.
    for case_number, (case, build) in enumerate(CASES.items()):
        for round_number in range(run.rounds):
            # A different offset makes every result a cache miss.
            results = _build_results(source[case_number * run.rounds + round_number :], build)
            run.measurements.add(MetricKey("redact_first_ms", case=case), measure_milliseconds(results))
            run.measurements.add(
                MetricKey("redact_next_ms", case=case), measure_milliseconds([*results[:-1], results[-1] + "."])
            )


def _build_results(source: str, build: Callable[[str, int], str]) -> list[str]:
    results: list[str] = []
    size = 0
    while size < REQUEST_BYTES:
        start = len(results) * RESULT_BYTES
        results.append(build(source[start : start + RESULT_BYTES], len(results)))
        size += len(json.dumps(results[-1]))
    return results
