"""The `admin` and `approvals` sections."""

import re
from pathlib import Path
from typing import Annotated, NoReturn
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, PositiveInt, SecretStr, field_validator

from callgate.config.slack import Slack
from callgate.config.tls import Tls
from callgate.config.units import Address, Duration, Listen, Section
from callgate.policy import ApproverSelector, bind_approvers


def _validate_http_url(url: str) -> str:
    try:
        parts = urlsplit(url := url.strip())
        valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:  # The exception's message quotes the URL, which may be a secret.
        valid = False
    if not valid or re.search(r"[\s<>|]", url):
        raise ValueError("expected an http:// or https:// address")
    return url


def _validate_host_name(name: str) -> str:
    if not re.fullmatch(r"[\w.-]+", name := name.strip().lower()):
        raise ValueError("expected a host name with no scheme, port or wildcard, such as callgate.example.com")
    return name.removesuffix(".")


def _validate_header_name(name: str) -> str:
    name = name.strip().lower()
    if not re.fullmatch(r"[a-z0-9-]+", name):
        raise ValueError("expected the name of a header, such as X-Forwarded-Access-Token")
    return name


class Admin(Section):
    listen: Listen = Address("127.0.0.1", 8485)
    """The address of the console, the admin API, metrics and health probes."""
    tls: Tls | None = None
    """Serves this listener over HTTPS."""
    token: SecretStr | None = None
    """The bearer token for the console and the admin API. If unset, one is generated and printed at each start."""
    hosts: tuple[Annotated[str, AfterValidator(_validate_host_name)], ...] = ()
    """Host names accepted in the Host header, besides localhost and the listener's address."""
    jwt_header: Annotated[str, AfterValidator(_validate_header_name)] | None = None
    """The header in which an authenticating proxy forwards the user's JWT, if it is not Authorization."""


class Webhook(Section):
    url: SecretStr
    """Receives a POST for each new approval request. A Slack incoming webhook URL works unchanged."""
    secret: Annotated[SecretStr, Field(min_length=16)]
    """The HMAC key that signs each POST."""
    arguments: bool = False
    """Include argument values, in addition to argument names."""
    console_url: Annotated[str, AfterValidator(_validate_http_url)] | None = None
    """The console URL that the message links to, if it differs from `admin.listen`."""

    @field_validator("url")
    @classmethod
    def _check_url(cls, url: SecretStr) -> SecretStr:
        return SecretStr(_validate_http_url(url.get_secret_value()))


def _validate_approvers(selector: ApproverSelector) -> ApproverSelector:
    def reject_variable(name: str) -> NoReturn:
        raise ValueError(f"`vars.{name}` is available only in a policy")

    return bind_approvers(selector, reject_variable)


class Approvals(Section):
    timeout: Duration | None = 120
    """How long a call waits for approval before it is withheld. With null, it waits until `limits.total`."""
    keep: Duration | None = None
    """How long an approval request persists after its HTTP request, and how long its result awaits the same call."""
    approvers: Annotated[ApproverSelector, AfterValidator(_validate_approvers)] | None = None
    """The default approvers, authenticated by key or JWT. If unset, the admin token can approve."""
    remember_in: Path | None = None
    """Enables grants. Persistent grants are stored in this YAML file."""
    max_waiting: PositiveInt = 100
    """The maximum number of pending approval requests of one caller. All callers share 10 times as many."""
    slack: Slack | None = None
    """Posts each approval request to Slack, with Approve and Deny buttons. It needs the `slack` extra."""
    webhook: Webhook | None = None
    """Sends a notification for each approval request."""
