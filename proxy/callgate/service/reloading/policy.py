"""Holds the active policy, and reloads it while requests run."""

from collections.abc import Callable, Sequence
from pathlib import Path

import structlog

from callgate.audit import AuditLog
from callgate.policy import Policy, load_policy
from callgate.service.reloading.base import Reloader

log = structlog.get_logger()


class LivePolicy(Reloader[Policy]):
    """Each request reads `current` once and uses that policy throughout."""

    SUBJECT = "policy"

    def __init__(
        self,
        source: str | None,
        own_files: Sequence[Path],
        check: Callable[[Policy], None],
        load: Callable[..., Policy] = load_policy,
        agent: str | None = None,
    ) -> None:
        """`check` raises a UserError for a valid policy that this proxy cannot enforce."""
        self.agent = agent
        self._agent_fields = {"agent": agent} if agent else {}
        self._source = source
        self._own_files = own_files
        self._check = check
        self._load_policy = load
        self._cwd = Path.cwd()
        self.current = self._load_files()
        super().__init__()

    def record_load(self, policy: Policy, audit: AuditLog) -> None:
        audit.record_system_event("policy_loaded", policy=policy.hash, mode=policy.mode, **self._agent_fields)

    def _get_files(self) -> Sequence[Path]:
        return self.current.files

    def _load_files(self) -> Policy:
        policy = self._load_policy(self._source, cwd=self._cwd, own_files=self._own_files)
        self._check(policy)
        return policy

    def _apply_loaded(self, loaded: Policy, audit: AuditLog) -> None:
        self.record_load(loaded, audit)
        log.info("policy reloaded", policy=loaded.hash, mode=loaded.mode, **self._agent_fields)
        self.current = loaded

    def _report_failure(self, cause: str, audit: AuditLog) -> None:
        audit.record_system_event("policy_rejected", policy=self.current.hash, cause=cause, **self._agent_fields)
        log.error(
            "POLICY REJECTED; the previous one stays active",
            cause=cause,
            policy=self.current.hash,
            **self._agent_fields,
        )
