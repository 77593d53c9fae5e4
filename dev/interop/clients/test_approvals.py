"""A refund approved after a restart, with each framework's code from docs/approvals.md. Start this with ./run."""

import asyncio
import contextlib
import functools
import itertools
from types import SimpleNamespace

import agents
import langchain.agents
import pydantic_ai
import pytest
from langgraph.checkpoint.memory import InMemorySaver

from callgate.config.identity import compute_key_digest
from callgate.demo.mock_responses import Turn
from dev.deploy.programs import extract_code_blocks
from dev.interop.clients import frameworks
from tests.support.approvals.proxy import ADMIN, call_admin_api, list_pending_ids
from tests.support.provider import Provider
from tests.support.proxy import Proxy

PROMPT = "Please refund order A1."
CLIENTS = [
    *itertools.product(["LangGraph", "openai-agents"], ["chat", "responses"]),
    *itertools.product(["pydantic-ai"], ["chat", "responses", "anthropic", "gemini"]),
]
pytestmark = [
    pytest.mark.parametrize(("framework", "api"), CLIENTS),
    pytest.mark.parametrize("streamed", [False, True], ids=["whole", "streamed"]),
]


def load_example(framework):
    """Returns the globals of the documented example whose first comment names `framework`."""
    [code] = [each for each in extract_code_blocks("approvals.md", "python") if each.startswith(f"# {framework}")]
    exec(code, namespace := {})
    return namespace


async def run_streamed(*args, **options):
    result = agents.Runner.run_streamed(*args, **options)
    await frameworks.consume_events(None, result.stream_events())
    return result


def create_conversation(framework, url, api, streamed, tools):
    """Returns the example's `run_turn`, bound to a new agent and conversation."""
    example = load_example(framework)
    if framework == "LangGraph":
        model = frameworks.create_langchain_model(url, api, streamed)
        agent, state = langchain.agents.create_agent(model, tools, checkpointer=InMemorySaver()), "thread-1"
    elif framework == "pydantic-ai":
        agent, state = pydantic_ai.Agent(frameworks.create_pydantic_ai_model(url, api), tools=tools), []
        agent.run = functools.partial(agent.run, event_stream_handler=frameworks.consume_events if streamed else None)
    else:
        model = frameworks.create_openai_agents_model(url, api)
        agent = agents.Agent("support", model=model, tools=list(map(agents.function_tool, tools)))
        state = agents.SQLiteSession("session-1")
        if streamed:
            example["Runner"] = SimpleNamespace(run=run_streamed)
    return functools.partial(example["run_turn"], agent, state)


class Shop:
    """The app's tools, and a model that looks the order up and then words its refund differently each time."""

    def __init__(self):
        self.executed_calls, self.refund_reasons = [], []
        self._numbers = itertools.count()

    def lookup_order(self, order: str) -> str:
        """Look up an order."""
        self.executed_calls.append(("lookup_order", order))
        return "order-found"

    def refund(self, order: str, amount: float, reason: str) -> str:
        """Refund an order."""
        self.executed_calls.append(("refund", order, amount, reason))
        return "refund-sent"

    def build_turn(self, request):
        turn_id = f"turn{next(self._numbers)}"
        if b"refund-sent" in request.body:
            return Turn("Refunded.", id=turn_id)
        if b"order-found" not in request.body:
            return Turn("Let me look.", [("lookup_order", {"order": "A1"})], id=turn_id)
        self.refund_reasons.append(f"Damaged, as worded in {turn_id}.")
        arguments = {"order": "A1", "amount": 800, "reason": self.refund_reasons[-1]}
        return Turn("I will refund it.", [("refund", arguments)], id=turn_id)


@pytest.fixture
def scenario(tmp_path, framework, api, streamed, on_pending):
    """Has the `shop`, `run_turn(prompt)`, and `approve_after_restart()`, which returns the approved request's id."""
    shop = Shop()
    rule = {"ask": "refund", "match_arguments": ["order", "amount"], "on_pending": on_pending}
    settings = {
        "env": {"XDG_STATE_HOME": str(tmp_path)},
        "admin": ADMIN,
        "approvals": {"timeout": "1s", "keep": "1h"},
        "identity": {"keys": [{"sha256": compute_key_digest(frameworks.KEY), "user": "ann"}]},
    }
    with contextlib.ExitStack() as stack:
        provider, runner = stack.enter_context(Provider()), stack.enter_context(asyncio.Runner())
        provider.set_script(shop.build_turn)
        settings["upstreams"] = {"mock": {"url": provider.url, "api_key": "provider-key-under-test"}}
        start_proxy = functools.partial(Proxy, tmp_path, provider, {"rules": [{"allow": "lookup_order"}, rule]})
        proxy = stack.enter_context(start_proxy(**settings))
        url = f"{proxy.url}/mock" + "/v1" * (api in ("chat", "responses"))
        run_turn = create_conversation(framework, url, api, streamed, [shop.lookup_order, shop.refund])

        def approve_after_restart():
            assert proxy.stop_process() == 0
            restarted = stack.enter_context(start_proxy(listen=f"127.0.0.1:{proxy.port}", **settings))
            [approval_id] = list_pending_ids(restarted)
            assert shop.executed_calls == [("lookup_order", "A1")]
            assert call_admin_api(restarted, f"approvals/{approval_id}/approve", {"approver": "bob"}).is_success
            return approval_id

        yield SimpleNamespace(
            shop=shop, run_turn=lambda *args: runner.run(run_turn(*args)), approve_after_restart=approve_after_restart
        )


def assert_first_refund_ran_once(shop):
    assert shop.executed_calls == [("lookup_order", "A1"), ("refund", "A1", 800, shop.refund_reasons[0])]


@pytest.mark.parametrize("on_pending", ["error"])
def test_resumed_run_executes_stored_call_once(scenario):
    with pytest.raises(Exception, match=r"[Aa]pproval request") as raised:
        scenario.run_turn(PROMPT)
    with pytest.raises(Exception, match=r"[Aa]pproval request"):
        scenario.run_turn()
    assert scenario.approve_after_restart() in str(raised.value)
    assert scenario.run_turn().endswith("Refunded.")
    assert_first_refund_ran_once(scenario.shop)
    assert len(scenario.shop.refund_reasons) == 1


@pytest.mark.parametrize("on_pending", ["notice"])
def test_continued_conversation_executes_approved_arguments_once(scenario):
    assert "approval" in scenario.run_turn(PROMPT)
    assert "approval" in scenario.run_turn("Any news?")
    scenario.approve_after_restart()
    assert scenario.run_turn("Is it approved now?").endswith("Refunded.")
    assert_first_refund_ran_once(scenario.shop)
    assert len(set(scenario.shop.refund_reasons)) == 3
