"""Agent selection, impersonation, and the isolation of agents from each other."""

import signal

import pytest
import yaml

from callgate.approvals.approvers import AccessTarget, Approver
from callgate.auth.claims import build_identity
from callgate.authorization.policies import AgentPolicy, PolicyResolver
from callgate.authorization.rate_limits import build_charge
from callgate.calls import Identity
from callgate.config.identity import Jwt
from callgate.config.load import load_config
from callgate.errors import UserError
from callgate.policy import CallerSelector, Quota, Who
from tests.support.agents import POLICY, build_settings, call_tool, get_error_code
from tests.support.approvals.proxy import call_admin_api, get_tool_use
from tests.support.polling import wait_until


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    return tmp_path_factory.mktemp("agents")


@pytest.fixture(scope="module")
def proxy(module_proxy_factory, directory):
    return module_proxy_factory(POLICY, **build_settings(directory, remember_in=str(directory / "grants.yaml")))


@pytest.mark.parametrize(
    ("caller", "expected_agent"),
    [
        (Identity("bot", claims={"team": "ops"}), "by-name"),
        (Identity("BOT"), None),
        (Identity("ann", claims={"team": "ops"}), "by-claim"),
        (Identity("ann"), None),
        (Identity("ann", actor="bot"), "by-name"),
        (Identity("bot", actor="other"), None),
    ],
)
def test_caller_gets_first_agent_with_determinate_match(caller, expected_agent):
    agents = {
        "by-name": AgentPolicy(CallerSelector(Who(user="bot"), None), lambda: "by-name"),
        "by-claim": AgentPolicy(CallerSelector(None, 'caller.claims.team == "ops"'), lambda: "by-claim"),
    }
    resolver = PolicyResolver(lambda: None, agents)
    assigned = resolver.assign_agent(caller)
    assert (assigned.user, assigned.agent) == (caller.user, expected_agent)
    assert resolver.resolve_policy(assigned) == expected_agent


def test_same_user_with_other_claims_does_not_get_cached_agent():
    agents = {"admin": AgentPolicy(CallerSelector(None, "caller.claims.is_admin == true"), lambda: None)}
    resolver = PolicyResolver(lambda: None, agents)
    callers = [Identity("ann", claims={"is_admin": value}) for value in (True, False, 1, "True", True)]
    assert [resolver.assign_agent(caller).agent for caller in callers] == ["admin", None, None, None, "admin"]


@pytest.mark.parametrize(
    ("agents", "message"),
    [
        ({"ops": {"policy": "p"}}, "`who` or `if`"),
        ({"ops": {"policy": "p", "if": "args.x == 1"}}, "only `caller`"),
        ({"ops": {"policy": "p", "if": 'tool == "x"'}}, "only `caller`"),
        ({"ops": {"policy": "p", "if": "vars.x == 1"}}, "only `caller`"),
        ({"a:b": {"policy": "p", "who": {"user": "bot"}}}, "an agent's name"),
        ({"ops": {"policy": "p", "who": {"user": "bot"}}}, "needs `identity`"),
    ],
)
def test_invalid_agent_is_rejected_with_its_line(tmp_path, agents, message):
    (tmp_path / "config.yaml").write_text(yaml.safe_dump({"agents": agents}))
    with pytest.raises(UserError, match=rf"config.yaml:\d.*{message}"):
        load_config(tmp_path / "config.yaml", environ={})


def test_agents_keep_file_order_and_paths_are_relative_to_config(tmp_path):
    (tmp_path / "config.yaml").write_text(
        "identity: {trust_headers: true}\n"
        "agents: {z: {who: {role: a}, policy: z.yaml}, a: {if: 'caller.user == \"b\"', policy: 'preset:assistant'}}"
    )
    agents = load_config(tmp_path / "config.yaml", environ={}).agents
    assert [each.policy for each in agents.values()] == [str(tmp_path / "z.yaml"), "preset:assistant"]


@pytest.mark.parametrize(
    ("act", "expected_actor"), [({"sub": "bot", "act": {"sub": "earlier"}}, "bot"), ("bot", None), ({"sub": 1}, None)]
)
def test_jwt_actor_is_outermost_act_subject(act, expected_actor):
    settings = Jwt(jwks_url="https://id.example/keys", issuer="issuer", audience="callgate")
    assert build_identity({"sub": "mia", "act": act}, settings).actor == expected_actor


def test_actor_cannot_approve_call_that_it_made_for_end_user():
    target = AccessTarget([{"user": "*"}], Identity("mia", actor="bot"))
    assert "own call" in Approver("bot", Identity("bot")).get_refusal_reason(target)
    assert Approver("olga", Identity("olga")).get_refusal_reason(target) is None


def test_top_level_rate_limit_key_has_no_agent():
    assert build_charge(Quota("refunds", 1, 60), Identity("ann")).key == "7:refunds:user:ann"


def test_watch_mode_of_one_agent_leaves_others_enforced(proxy):
    record = get_tool_use(proxy, call_tool(proxy, "wipe", "ops-bot"))
    assert (record["agent"], record["verdict"], record["released"]) == ("ops", "deny", True)
    for user in ("support-bot", "ann"):
        assert get_error_code(call_tool(proxy, "wipe", user)) == "tool_call_denied"
    metrics = proxy.http.get(f"{proxy.admin_url}/metrics").text
    assert 'callgate_tool_calls_total{agent="ops",released="true",verdict="deny"} 1.0' in metrics


@pytest.mark.parametrize(
    ("key_user", "expected"), [("support-bot", ["mia", "support-bot", "support"]), ("ann", ["ann", None, None])]
)
def test_only_impersonating_key_names_end_user(proxy, key_user, expected):
    for record in proxy.wait_for_records(call_tool(proxy, "read", key_user, "mia")):
        assert [record.get(field) for field in ("user", "actor", "agent")] == expected
    assert "x-callgate-user" not in proxy.provider.requests[0].headers


def test_agents_have_separate_counters_for_same_user(proxy):
    key_users = ("support-bot", "sales-bot", "ann", "support-bot")
    assert [call_tool(proxy, "refund", each, "ann").status_code for each in key_users] == [200, 200, 200, 403]


@pytest.mark.parametrize("remember", [None, "session", "always"])
def test_approval_and_grant_serve_only_their_agent(proxy, remember):
    user = f"user-{remember}"
    approval_id = call_tool(proxy, "deploy", "support-bot", user, session="s").json()["error"]["approval_id"]
    request = call_admin_api(proxy, f"approvals/{approval_id}").json()
    assert (request["agent"], request["actor"], request["user"]) == ("support", "support-bot", user)
    call_admin_api(proxy, f"approvals/{approval_id}/approve", {"approver": "op", "remember": remember})

    other_response = call_tool(proxy, "deploy", "sales-bot", user, session="s")
    assert other_response.json()["error"]["approval_id"] != approval_id
    assert len(proxy.provider.requests) == 1  # The stored response was not used.
    status_url = f"{proxy.url}/callgate/approvals/{approval_id}"
    assert (
        proxy.http.get(status_url, headers={**other_response.request.headers, "content-length": "0"}).status_code == 404
    )
    for _ in range(2 if remember else 1):
        assert call_tool(proxy, "deploy", "support-bot", user, session="s").status_code == 200


@pytest.mark.parametrize("selection", [{"agent": "ops"}, {"user": "ops-bot"}])
def test_dry_run_uses_policy_of_selected_agent(proxy, selection):
    status = call_admin_api(proxy, "status").json()
    result = call_admin_api(proxy, "check", {"tool": "read"} | selection).json()
    assert (result["agent"], result["policy"]) == ("ops", status["agents"]["ops"]["policy"])
    assert result["policy"] != status["policy"]


def test_rejected_reload_of_one_agent_does_not_block_another(proxy, directory):
    (directory / "support.yaml").write_text("rules: [")
    (directory / "sales.yaml").write_text(POLICY + "  - {allow: quote}\n")
    proxy.process.send_signal(signal.SIGHUP)
    wait_until(lambda: call_tool(proxy, "quote", "sales-bot").status_code == 200)
    wait_until(lambda: 'stale{agent="support"} 1.0' in proxy.http.get(f"{proxy.admin_url}/metrics").text)
    assert 'stale{agent="sales"} 0.0' in proxy.http.get(f"{proxy.admin_url}/metrics").text
    assert call_tool(proxy, "read", "support-bot").status_code == 200
