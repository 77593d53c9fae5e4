"""The startup steps that open no port, log or store."""

import functools
from collections.abc import Callable, Mapping
from pathlib import Path

from callgate.auth import Authenticator
from callgate.authorization.lookups import LookupClient, validate_services
from callgate.authorization.policies import AgentPolicy, PolicyResolver
from callgate.config.model import Config
from callgate.net.certificates import load_server_certificates
from callgate.policy import CallerSelector, Policy, load_policy
from callgate.relay.provider import Provider
from callgate.service.reloading.policy import LivePolicy
from callgate.store.selection import StoreSelector


def load_live_policies(
    config: Config, config_file: Path | None, store_choice: StoreSelector, load: Callable[..., Policy] = load_policy
) -> tuple[LivePolicy, dict[str, LivePolicy]]:
    """Loads the top-level policy and each agent's. Raises UserError if one is invalid or cannot be enforced."""
    audit_files = [
        destination for destination in (*config.audit.to, config.audit.signing_key) if isinstance(destination, Path)
    ]
    own_files = [*filter(None, [config_file]), *audit_files, *store_choice.files]
    if config.approvals and config.approvals.remember_in:
        own_files.append(config.approvals.remember_in)
    if config.approvals and config.approvals.keep:
        store_choice.require_persistence("A question under `approvals.keep`")
    for tls in (config.tls, config.admin.tls if config.admin else None):
        own_files.extend(tls.files if tls else ())
    if config.agents:  # No agent may edit the policy of another.
        sources = [config.policy, *(agent.policy for agent in config.agents.values())]
        own_files.extend(Path(source) for source in sources if source and not source.startswith("preset:"))

    def check_policy(policy: Policy) -> None:
        store_choice.check_policy(policy)
        validate_services(policy, config.services)

    load_agent = functools.partial(load, test_presets=False)  # A preset's tests would triple each agent's load time.
    return LivePolicy(config.policy, own_files, check_policy, load), {
        name: LivePolicy(each.policy, own_files, check_policy, load_agent, name) for name, each in config.agents.items()
    }


def build_policy_resolver(config: Config, top_level: LivePolicy, by_agent: Mapping[str, LivePolicy]) -> PolicyResolver:
    def build_agent_policy(name: str) -> AgentPolicy:
        settings = config.agents[name]
        return AgentPolicy(CallerSelector(settings.who, settings.if_), lambda: by_agent[name].current)

    return PolicyResolver(lambda: top_level.current, {name: build_agent_policy(name) for name in by_agent})


def validate_config(config: Config, config_file: Path | None) -> Policy:
    """Returns the policy of `config`. Raises the UserError that an invalid setting or file would raise at startup."""
    live_policy, _ = load_live_policies(config, config_file, StoreSelector(config, config_file))
    for tls in (config.tls, config.admin.tls if config.admin else None):
        if tls:
            load_server_certificates(tls)
    if config.audit.signing_key:
        from callgate.audit.integrity.signing import Signer

        Signer(config.audit.signing_key)
    if config.admin:
        from callgate.admin import resolve_admin_token

        resolve_admin_token(config)
    # These constructors read CA files and keys, and connect to nothing.
    for name, settings in config.upstreams.items():
        Provider(name, settings, lambda *_: None)
    LookupClient(config.services)
    Authenticator(config)
    return live_policy.current
