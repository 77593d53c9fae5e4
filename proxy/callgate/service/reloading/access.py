"""Reloads the Callgate keys and the listeners' TLS certificates."""

from collections.abc import Callable, Sequence
from pathlib import Path

import structlog

from callgate.audit import AuditLog
from callgate.auth import Authenticator
from callgate.config.model import Config
from callgate.config.tls import Tls
from callgate.errors import UserError
from callgate.net.certificates import ServerCertificates, load_server_certificates
from callgate.net.listener import Listener
from callgate.service.reloading.base import Reloader

log = structlog.get_logger()


class KeyReloader(Reloader[Config]):
    """Reloads only `identity.keys` from the config file."""

    SUBJECT = "keys"

    def __init__(
        self,
        authenticator: Authenticator,
        file: Path,
        load: Callable[[], Config],
        startup_config: Config,
        token: str | None,
    ) -> None:
        """`startup_config` is the config that the proxy started with, and `token` is its admin token."""
        self._authenticator = authenticator
        self._file = file
        self._load_config = load
        self._startup_config = startup_config
        self._admin_token = token
        super().__init__()

    def _get_files(self) -> Sequence[Path]:
        return [self._file]

    def _load_files(self) -> Config:
        config = self._load_config()
        if self._admin_token and config.identity.has_key(self._admin_token):
            raise UserError("One of `identity.keys` is the admin token, so a client could approve its own calls.")
        return config

    def _apply_loaded(self, loaded: Config, audit: AuditLog) -> None:
        if self._authenticator.replace_keys(loaded.identity):
            audit.record_system_event("keys_loaded", count=len(loaded.identity.keys))
            log.info("keys reloaded", count=len(loaded.identity.keys))
        identity = loaded.identity.model_copy(update={"keys": self._startup_config.identity.keys})
        rest = loaded.model_copy(update={"identity": identity})
        before = self._startup_config.model_dump()
        if changed := [name for name, value in rest.model_dump().items() if value != before[name]]:
            log.warning("these settings have changed, and take effect only after a restart", settings=changed)

    def _report_failure(self, cause: str, audit: AuditLog) -> None:
        audit.record_system_event("keys_rejected", cause=cause)
        log.error("CONFIG REJECTED; the previous keys stay active, and none is revoked", cause=cause)


class CertificateReloader(Reloader[ServerCertificates]):
    SUBJECT = "certificates"

    def __init__(self, listener: Listener, settings: Tls) -> None:
        self._listener = listener
        self._settings = settings
        super().__init__()

    def _get_files(self) -> Sequence[Path]:
        return self._settings.files

    def _load_files(self) -> ServerCertificates:
        return load_server_certificates(self._settings)

    def _apply_loaded(self, loaded: ServerCertificates, audit: AuditLog) -> None:
        if self._listener.replace_certificates(loaded):
            audit.record_system_event("certificates_loaded")
            log.info("certificates reloaded", listener=str(self._listener.address))

    def _report_failure(self, cause: str, audit: AuditLog) -> None:
        audit.record_system_event("certificates_rejected", cause=cause)
        log.error("CERTIFICATES REJECTED; the previous ones stay active", cause=cause)
