"""Scheduling of policy evaluation."""

import asyncio
import threading

import pytest

from callgate.authorization.evaluator import MAX_SLOW_DECISIONS, PolicyEvaluator
from callgate.calls import ToolCall
from callgate.policy import Context
from tests.support.policy.harness import load_policy_text


@pytest.mark.anyio
async def test_slow_decisions_do_not_block_other_calls():
    loaded = load_policy_text("rules: [{allow: send, if: {to: {comes_from: user}}}]")
    call = ToolCall("send", {"to": "a@shop.example"})
    evaluator = PolicyEvaluator()
    release = threading.Event()

    def read_history_slowly():
        release.wait()
        return ()

    slow_context = Context(history=read_history_slowly)
    slow = [asyncio.create_task(evaluator.evaluate_call(loaded, call, slow_context)) for _ in range(MAX_SLOW_DECISIONS)]
    try:
        await asyncio.sleep(0)
        decision = await asyncio.wait_for(evaluator.evaluate_call(loaded, call, Context()), 30)
        assert not any(task.done() for task in slow)
    finally:
        release.set()
    assert {each.verdict for each in await asyncio.gather(*slow)} == {decision.verdict}
