"""Admission control for any entry point: capacity, audit log health and authentication. It needs no upstream."""

from collections.abc import Mapping
from dataclasses import dataclass

from callgate.audit import AuditLog, RequestLog
from callgate.auth import Authenticator
from callgate.authorization.authorizer import build_audit_unavailable_error
from callgate.authorization.policies import PolicyResolver
from callgate.calls import Identity
from callgate.relay.capacity import Capacity, Slot


@dataclass(frozen=True, slots=True)
class AdmissionController:
    """An entry point calls `acquire_slot`, then `authenticate_caller`, and always releases the slot."""

    capacity: Capacity
    authenticator: Authenticator
    audit: AuditLog
    policies: PolicyResolver

    def is_ready(self) -> bool:
        return self.audit.is_healthy and not self.capacity.is_draining

    def acquire_slot(self, slot: Slot) -> None:
        """Raises ProxyError if the proxy is overloaded or draining, or the audit log is not writable."""
        self.capacity.acquire_slot(slot)
        if not self.audit.is_healthy:
            raise build_audit_unavailable_error()

    async def authenticate_caller(
        self, headers: Mapping[str, str], query: str, log: RequestLog, *, holds_key: bool
    ) -> Identity | None:
        """Returns the caller and sets it on `log`. With `holds_key`, Callgate supplies the provider key."""
        caller = self.policies.assign_agent(await self.authenticator.authenticate_request(headers, query, holds_key))
        log.set_caller(caller)
        return caller
