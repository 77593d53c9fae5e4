"""Provider credentials that Callgate holds and applies to each upstream request."""

from callgate.config.upstreams import Upstream
from callgate.errors import UserError
from callgate.net.credentials.cache import CloudCredential, CredentialCache, SecretsListener
from callgate.net.credentials.keys import strip_client_credentials

__all__ = ["SecretsListener", "create_cloud_credential", "strip_client_credentials"]


def create_cloud_credential(name: str, settings: Upstream, on_secrets: SecretsListener) -> CredentialCache | None:
    """Returns the upstream's cloud credential, or None. Raises UserError if the cloud's extra is not installed."""
    cloud = settings.credentials
    if cloud is None:
        return None
    try:
        source = _create_source(settings)
    except ImportError:
        raise UserError(
            f"The upstream `{name}` has `credentials: {cloud}`, and the library for that is not installed. "
            f"In Callgate's source directory, run: uv tool install '.[{cloud}]'"
        ) from None
    return CredentialCache(name, source, on_secrets)


def _create_source(settings: Upstream) -> CloudCredential:
    """Returns the source for `settings.credentials`, importing only that cloud's library."""
    if settings.credentials == "aws":
        from callgate.net.credentials.aws import AwsCredential

        return AwsCredential(settings)
    if settings.credentials == "google":
        from callgate.net.credentials.google import GoogleCredential

        return GoogleCredential(settings)
    from callgate.net.credentials.azure import EntraCredential

    return EntraCredential(settings)
