"""The root model of the config file."""

from typing import Annotated, Literal
from urllib.parse import urlsplit

from pydantic import Field, SecretStr, field_validator

from callgate.config.admin import Admin, Approvals
from callgate.config.agents import Agent, AgentName
from callgate.config.audit import Audit, Price
from callgate.config.identity import Identities
from callgate.config.limits import Limits
from callgate.config.services import LookupService
from callgate.config.tls import Tls
from callgate.config.units import Address, Listen, Section, Text
from callgate.config.upstreams import DEFAULT_UPSTREAMS, Upstream, UpstreamName
from callgate.yamlfile import AnyCase

STORE_SCHEMES = ("valkey", "valkeys", "redis", "rediss", "unix")


class Config(Section):
    """Callgate's settings."""

    listen: Listen = Address("127.0.0.1", 8484)
    """The address that clients connect to."""
    tls: Tls | None = None
    """Serves `listen` over HTTPS."""
    policy: Text | None = None
    """A policy file, relative to the config file, or `preset:NAME`. If unset, every call is denied."""
    agents: dict[AgentName, Agent] = Field(default_factory=dict)
    """A policy for each agent. A caller gets the first entry that matches it, and otherwise `policy`."""
    reload: Annotated[Literal["signal", "watch"], AnyCase] = "signal"
    """Reload the policy, `identity.keys` and certificates on SIGHUP, or also whenever their files change."""
    upstreams: Annotated[dict[UpstreamName, Upstream], Field(min_length=1)] = DEFAULT_UPSTREAMS
    """The providers. Each is served at /NAME."""
    services: dict[Text, LookupService] = Field(default_factory=dict)
    """The systems that a policy's `lookups` may query."""
    identity: Identities = Identities()
    """Client authentication."""
    limits: Limits = Limits()
    """Timeouts and size limits."""
    audit: Audit = Audit()
    """The audit log's destinations and content."""
    prices: dict[str, Price] = Field(default_factory=dict)
    """Prices by model, for providers that report no cost."""
    admin: Admin | None = None
    """The listener for metrics, health probes and the console. Disabled if unset."""
    approvals: Approvals | None = None
    """Enables human-in-the-loop approval of `ask` verdicts. If unset, those calls are withheld."""
    evaluation: bool = False
    """Serves the AuthZEN endpoint, `POST /access/v1/evaluation`, which a tool asks before it runs a call."""
    store: SecretStr | None = None
    """`memory`, or the URL of a Valkey or Redis server that replicas share. Without it, a SQLite file is used."""

    @field_validator("store")
    @classmethod
    def _check_store(cls, store: SecretStr | None) -> SecretStr | None:
        if store is None:
            return None
        text = store.get_secret_value().strip()
        if text.lower() != "memory" and not _is_store_url(text):
            raise ValueError(
                "expected `memory` or a URL such as valkey://HOST:6379, with any password percent-encoded "
                f"(schemes: {', '.join(STORE_SCHEMES)})"
            )
        return SecretStr(text)


def _is_store_url(text: str) -> bool:
    try:
        url = urlsplit(text)
        endpoint = url.path if url.scheme == "unix" else url.port != 0 and url.hostname
    except ValueError:
        return False
    return url.scheme in STORE_SCHEMES and text.startswith(f"{url.scheme}://") and bool(endpoint)
