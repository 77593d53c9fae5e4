"""The dependencies that all requests share."""

import time
from collections.abc import Mapping
from dataclasses import dataclass

from callgate.audit import AuditLog
from callgate.authorization.authorizer import Authorizer
from callgate.config.limits import Limits
from callgate.redaction import Redactor
from callgate.relay.admission import AdmissionController
from callgate.relay.aliases import ResponseAliases
from callgate.relay.capacity import Capacity
from callgate.relay.deadlines import Clock
from callgate.relay.provider import Provider
from callgate.relay.uploads import UploadRegistry


@dataclass(frozen=True, slots=True)
class Services:
    limits: Limits
    providers: Mapping[str, Provider]
    admission: AdmissionController
    capacity: Capacity
    authorizer: Authorizer
    audit: AuditLog
    aliases: ResponseAliases
    uploads: UploadRegistry
    redactor: Redactor
    session: str | None = None
    """The session id under `callgate run`. It overrides clients' session headers."""
    clock: Clock = time.monotonic
