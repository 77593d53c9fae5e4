"""The `tls` section, which each listener may have."""

from pathlib import Path

from callgate.config.units import Section


class Tls(Section):
    cert_file: Path
    """The listener's PEM certificate, followed by any intermediate ones."""
    key_file: Path
    """The certificate's PEM private key, without a passphrase."""
    client_ca_file: Path | None = None
    """Enables mTLS: clients need a certificate issued by one of these PEM CAs. Health probes are exempt."""

    @property
    def files(self) -> list[Path]:
        return [file for file in (self.cert_file, self.key_file, self.client_ca_file) if file]
