"""An in-process admin listener and its client."""

import json

import httpx
from prometheus_client.parser import text_string_to_metric_families

from callgate.admin.app import build_admin_app
from callgate.admin.proxy import RunningProxy
from callgate.approvals import ApprovalService
from callgate.audit import AuditLog, ToolUse
from callgate.auth import Authenticator
from callgate.authorization.policies import PolicyResolver
from callgate.authorization.suspensions.service import SuspensionService
from callgate.calls import Identity, ToolCall
from callgate.config.identity import compute_key_digest
from callgate.config.model import Config
from callgate.policy import load_policy
from callgate.store import open_store
from tests.support.approvals.calls import TOKEN

POLICY = """
version: 1
rules:
  - {id: exact, allow: refund, who: {role: support}, only_if: {order: 9007199254740993}, otherwise: ask}
  - {id: payouts, ask: payout, approvers: {role: finance}}
  - {id: pushes, ask: bash}
  - {allow: audit, if: 'caller.claims.tier == 1 && now > timestamp("2025-01-01T00:00:00Z")'}
"""
ROLES_BY_USER = {"ann": ["finance"], "fay": ["finance"], "olga": ["ops"], "nick": []}


def get_key(user):
    return f"key-of-{user}-0123456789abcdef"


def build_bearer_header(credential):
    return {"authorization": f"Bearer {credential}"}


class AdminTestClient(httpx.AsyncClient):
    ready = True

    def __init__(self, directory, store="memory", approvals=(), jwt=None, audit=(), **settings):
        (directory / "policy.yaml").write_text(POLICY)
        self.policy = load_policy(str(directory / "policy.yaml"), cwd=directory)
        keys = [
            {"sha256": compute_key_digest(get_key(user)), "user": user, "roles": roles}
            for user, roles in ROLES_BY_USER.items()
        ]
        config = Config(
            admin=settings,
            approvals=None if approvals is False else dict(approvals),
            identity={"keys": keys, "jwt": jwt},
            audit={"to": str(directory / "audit.jsonl"), "mask": "card"} | dict(audit),
        )
        self.audit = AuditLog(config.audit)
        store = open_store(store)
        self.approvals = config.approvals and ApprovalService(
            config.approvals, store, self.audit, token=TOKEN, console_url="", replicated=False
        )
        if self.approvals:
            self.approvals.audit = self.audit
        self.proxy = RunningProxy(
            config=config,
            audit=self.audit,
            authenticator=Authenticator(config),
            store=store,
            approvals=self.approvals,
            policies=PolicyResolver(lambda: self.policy),
            suspensions=SuspensionService(store, self.audit, self.approvals),
            ready=lambda: self.ready,
            open_streams=lambda: 7,
        )
        transport = httpx.ASGITransport(build_admin_app(self.proxy, TOKEN))
        super().__init__(transport=transport, base_url="http://127.0.0.1:8485", headers=build_bearer_header(TOKEN))

    async def record_decision(
        self, name="bash", verdict="allow", rule="shell", user="ann", arguments=None, claims=(), **facts
    ):
        log = self.audit.begin_request("request", {})
        log.set_caller(Identity(user, claims=dict(claims)))
        log.set_upstream("openai")
        log.set_api("chat")
        log.set_model(name)
        arguments = arguments or {"command": "ls"}
        call = ToolCall(name, arguments, "id", json.dumps(arguments))
        facts = {"released": verdict == "allow", "policy": "hash", "mode": "enforce", "held_ms": 250} | facts
        await log.record_tool_uses([ToolUse(call, {"verdict": verdict, "rules": [rule], "reason": "Why."} | facts)])
        return log

    async def get_samples(self):
        families = text_string_to_metric_families((await self.get("/metrics")).text)
        return {
            (sample.name.removeprefix("callgate_"), *sample.labels.values()): sample.value
            for family in families
            for sample in family.samples
        }

    async def stop_listener(self):
        if self.approvals:
            await self.approvals.aclose()
        await self.proxy.authenticator.aclose()
        self.audit.close()
