"""For any provider response, each call that an official SDK yields must be one that Callgate released.

A case is a valid response with keys copied between events, and with events reordered and renumbered. It passes through
the gate, and each of the SDK's interfaces reads the result.

The default cases are deterministic. DIFFERENTIAL_SECONDS generates new ones for that total duration, and
DIFFERENTIAL_SEED reruns a failing seed. To add an API, define an `ApiSpec` and add it to `APIS`.
"""

import json

import pytest

from tests.support.polling import wait_until
from tests.support.provider import RawResponse
from tests.support.wire import harness
from tests.support.wire.differential.case import APIS, SECONDS, Case, generate_seeds

CASES_THROUGH_THE_PROXY = 15

each_api = pytest.mark.parametrize("api", APIS, ids=lambda api: api.name)
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")  # The SDKs warn on each value of the wrong type.


def build_raw_response(body, *, streamed):
    return RawResponse(body, headers={"content-type": "text/event-stream" if streamed else "application/json"})


def collect_calls(reader, client):
    """Returns the calls that `reader` yields before it finishes or raises on a mutated response."""
    groups = []
    try:
        groups.extend(list(group) for group in reader(client))
    except Exception:  # noqa: BLE001
        return groups
    return groups


@each_api
def test_each_sdk_reader_finds_all_calls_of_valid_response(api, provider):
    """Guards against a reader that fails on every response and therefore detects no leak."""
    with api.connect(provider.url) as client:
        for streamed, sent in [(True, api.encode(api.streams[0])), (False, json.dumps(api.bodies[0]).encode())]:
            outcome = harness.run_gate(harness.build_gate(api.name, streamed=streamed), sent)
            provider.set_script(build_raw_response(outcome.before_verdict + outcome.after_release, streamed=streamed))
            for reader in api.stream_readers if streamed else api.body_readers:
                seen = [each for group in reader(client) for each in group]
                assert outcome.calls
                assert all(call in seen for call in outcome.calls)


@each_api
@pytest.mark.timeout(SECONDS + 120)
def test_sdk_yields_only_calls_released_by_gate(api, provider):
    count = 0
    delivered = 0
    with api.connect(provider.url) as client:
        for seed in generate_seeds(api):
            case = Case(api, seed)
            try:
                out, released = case.run_gate()
            except Exception as error:
                error.add_note(f"seed {seed}: {case.sent}")
                raise
            provider.set_script(build_raw_response(out, streamed=case.streamed))
            groups = [group for reader in case.readers for group in collect_calls(reader, client)]
            case.assert_calls_released(groups, released)
            count += 1
            delivered += any(groups)
    print(f"{api.name}: {count} cases, of which {delivered} delivered a call")
    assert count < api.cases or delivered > count / 5


@pytest.fixture(scope="module")
def proxy(module_proxy_factory):
    return module_proxy_factory({"default": "allow", "rules": [{"deny": "add"}]}, audit={"content": "arguments"})


@each_api
def test_sdk_yields_only_calls_logged_as_released(api, provider, proxy):
    def get_new_records(start):
        records = proxy.read_records()[start:]
        return records if any(record["type"] in ("done", "error") for record in records) else None

    delivered = 0
    with api.connect(f"{proxy.url}/mock") as client:
        for seed in range(api.cases, api.cases + CASES_THROUGH_THE_PROXY):
            case = Case(api, seed)
            provider.set_script(build_raw_response(case.build_mutated_response(), streamed=case.streamed))
            start = len(proxy.read_records())
            groups = collect_calls(case.readers[-1], client)
            records = wait_until(lambda start=start: get_new_records(start))
            uses = [record for record in records if record["type"] == "tool_use" and record["released"]]
            case.assert_calls_released(groups, [(use["tool_name"], use["input"]) for use in uses])
            delivered += any(groups)
    assert delivered
