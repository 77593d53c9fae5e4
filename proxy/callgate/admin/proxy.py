"""The admin listener's dependencies on the running proxy."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field

from starlette.exceptions import HTTPException

from callgate.approvals import ApprovalService, Approver
from callgate.approvals.approvers import AccessTarget, resolve_approvers
from callgate.audit import AuditLog
from callgate.auth import Authenticator
from callgate.authorization.policies import PolicyResolver
from callgate.authorization.suspensions.service import SuspensionService
from callgate.config.model import Config
from callgate.store import Store


@dataclass(frozen=True, slots=True, kw_only=True)
class RunningProxy:
    config: Config
    audit: AuditLog
    authenticator: Authenticator
    store: Store
    approvals: ApprovalService | None
    policies: PolicyResolver
    suspensions: SuspensionService
    ready: Callable[[], bool]
    open_streams: Callable[[], int]
    list_rejected_reloads: Callable[[], list[dict[str, str | None]]] = list
    started_at: float = field(default_factory=time.time)

    def is_default_approver(self, viewer: Approver) -> bool:
        """Returns whether `viewer` has the admin token or matches the config's `approvals.approvers`."""
        settings = self.config.approvals
        return viewer.can_view(AccessTarget(resolve_approvers((), settings.approvers if settings else None)))

    def validate_agent(self, name: str) -> None:
        """Raises HTTPException unless the config has the agent `name`."""
        if name not in self.config.agents:
            known_names = ", ".join(self.config.agents) or "none"
            raise HTTPException(400, f"agent: the config's `agents` has no `{name}` (it has: {known_names})")
