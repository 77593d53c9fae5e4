"""Loads TLS certificates and private keys. Each error names the invalid file."""

import hashlib
import ssl
from pathlib import Path
from typing import NamedTuple, NoReturn

from callgate.config.tls import Tls
from callgate.yamlfile import FileError


class ServerCertificates(NamedTuple):
    context: ssl.SSLContext
    digest: str
    """The SHA-256 of the files' contents, used to detect a change on reload."""


def load_server_certificates(settings: Tls) -> ServerCertificates:
    digest = hashlib.sha256(b"".join(_read_file(file) for file in settings.files)).hexdigest()
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.options |= ssl.OP_NO_RENEGOTIATION
    context.set_alpn_protocols(["http/1.1"])
    load_certificate_chain(context, settings.cert_file, settings.key_file)
    if settings.client_ca_file:
        load_trusted_certificates(context, settings.client_ca_file)
        context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN  # Allows an intermediate CA as the trust anchor.
        # An invalid certificate fails the handshake. The listener rejects a missing one, except for health probes.
        context.verify_mode = ssl.CERT_OPTIONAL
    return ServerCertificates(context, digest)


def load_certificate_chain(context: ssl.SSLContext, cert_file: Path, key_file: Path) -> None:
    """Loads the certificate chain and private key that `context` presents to peers."""

    def reject_passphrase() -> NoReturn:  # Without a callback, OpenSSL prompts on the terminal.
        raise FileError(f"{key_file}: the key has a passphrase; remove it with `openssl pkey`")

    # Validated separately: errors from `load_cert_chain` do not name the file.
    load_trusted_certificates(ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT), cert_file)
    try:
        context.load_cert_chain(cert_file, key_file, reject_passphrase)
    except ssl.SSLError as error:
        if error.reason in ("KEY_VALUES_MISMATCH", "NO_CERTIFICATE_ASSIGNED"):
            raise FileError(f"{key_file}: is not the key of the first certificate in {cert_file}") from None
        if error.reason in ("EE_KEY_TOO_SMALL", "CA_KEY_TOO_SMALL", "CA_MD_TOO_WEAK"):
            raise FileError(f"{cert_file}: the certificate's key or signature is too weak") from None
        raise FileError(f"{key_file}: cannot be read as a PEM private key") from None
    except OSError as error:
        raise FileError(f"{key_file}: cannot be read: {error.strerror}") from None


def load_trusted_certificates(context: ssl.SSLContext, ca_file: Path) -> None:
    try:
        context.load_verify_locations(ca_file)
    except ssl.SSLError:
        raise FileError(f"{ca_file}: cannot be read as PEM certificates") from None
    except OSError as error:
        raise FileError(f"{ca_file}: cannot be read: {error.strerror}") from None


def _read_file(file: Path) -> bytes:
    try:
        return file.read_bytes()
    except OSError as error:
        raise FileError(f"{file}: cannot be read: {error.strerror}") from None
