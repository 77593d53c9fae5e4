"""Adapts the user's config to one run."""

import math
import os
import secrets
from pathlib import Path

from callgate.admin import write_to_terminal
from callgate.config.admin import Approvals
from callgate.config.identity import Key, compute_key_digest
from callgate.config.load import load_config
from callgate.config.model import Config
from callgate.config.os_user import get_login_name
from callgate.config.units import Section

EPHEMERAL_ADDRESS = "127.0.0.1:0"
DEFAULT_POLICY = "preset:coding-agent"
NO_APPROVER_NOTICE = (
    "There is no terminal to show the console's token on, so approvals are disabled: "
    "calls that need approval are withheld at once. To enable them, set CALLGATE_ADMIN__TOKEN."
)


def load_run_config(path: Path | None, policy: str | None, upstream: str | None) -> Config:
    environ = {**os.environ, "CALLGATE_ADMIN__LISTEN": EPHEMERAL_ADDRESS}
    config = load_config(path, policy=policy, upstream=upstream, listen=EPHEMERAL_ADDRESS, environ=environ)
    has_approver = (config.admin and config.admin.token is not None) or write_to_terminal("")
    return config.model_copy(
        update={
            "policy": config.policy or DEFAULT_POLICY,
            "agents": {},  # The sandbox is derived from `policy`, so no other policy may replace it.
            "tls": None,  # The command connects over loopback, and would not trust the certificate.
            "approvals": (config.approvals or Approvals()) if has_approver else None,
        }
    )


def add_run_key(config: Config) -> tuple[Config, str | None]:
    """Adds a Callgate key without roles for this run if `identity` requires one. Returns the config and the key."""
    if not config.identity.required:
        return config, None
    key = f"callgate-run-{secrets.token_hex(24)}"
    keys = (*config.identity.keys, Key(sha256=compute_key_digest(key), user=get_login_name()))
    return config.model_copy(update={"identity": config.identity.model_copy(update={"keys": keys})}), key


def add_audit_file(config: Config, file: Path) -> Config:
    """Adds `file` to `audit.to` and removes stdout, which the command uses.

    `audit.content` defaults to `arguments` only if the private `file` is the sole destination.
    """
    other_destinations = [
        destination for destination in config.audit.to if destination not in ("stdout", Path("/dev/stdout"))
    ]
    audit = config.audit.model_copy(update={"to": (file, *other_destinations)})
    return config.model_copy(
        update={"audit": audit if other_destinations else _apply_defaults(audit, content="arguments")}
    )


def set_grants_file(config: Config, file: Path) -> Config:
    if not config.approvals:
        return config
    return config.model_copy(update={"approvals": _apply_defaults(config.approvals, remember_in=file)})


def disable_approval_timeout(config: Config) -> Config:
    """Disables the default `approvals.timeout` and `limits.total`, so a terminal prompt waits indefinitely."""
    if not config.approvals:
        return config
    approvals = _apply_defaults(config.approvals, timeout=None)
    return config.model_copy(update={"approvals": approvals, "limits": _apply_defaults(config.limits, total=math.inf)})


def _apply_defaults[AnySection: Section](section: AnySection, **defaults: object) -> AnySection:
    """Returns `section` with `defaults` applied to the fields that the user did not set."""
    return section.model_copy(update={key: defaults[key] for key in defaults.keys() - section.model_fields_set})
