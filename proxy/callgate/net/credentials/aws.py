"""Signs requests with AWS Signature Version 4, using botocore's default credential chain."""

import functools
from urllib.parse import parse_qsl

import httpx
from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials
from botocore.exceptions import NoCredentialsError
from botocore.session import Session

from callgate.config.upstreams import Upstream
from callgate.net.credentials.cache import CredentialSnapshot

SIGNED_PREFIXES = ("host", "content-type", "x-amz-", "x-amzn-bedrock-")
SERVICES_BY_HOST = ("bedrock-mantle", "aws-external-anthropic")
"""Signing names that appear in their endpoints' host names. Any other host is signed for `bedrock`."""
FILE_METHODS = ("shared-credentials-file", "config-file", "boto-config", "ec2-credentials-file")
"""botocore reads these sources only once, but key rotation tools rewrite them."""


class AwsCredential:
    def __init__(self, settings: Upstream) -> None:
        self._profile = settings.aws_profile
        self._region = settings.signing_region
        host = httpx.URL(settings.url).host
        self._service = next((service for service in SERVICES_BY_HOST if service in host), "bedrock")
        self._credentials: Credentials | None = None

    def clear_cache(self) -> None:
        self._credentials = None

    def fetch_snapshot(self) -> CredentialSnapshot:
        if self._credentials is None:
            session = Session(profile=self._profile)
            # Some providers in the chain call STS, which requires a region.
            session.set_config_variable("region", session.get_config_variable("region") or self._region)
            self._credentials = session.get_credentials()
        if self._credentials is None:
            raise NoCredentialsError
        frozen = self._credentials.get_frozen_credentials()
        if self._credentials.method in FILE_METHODS:
            self.clear_cache()
        signer = SigV4Auth(frozen, self._service, self._region)
        return CredentialSnapshot(functools.partial(_sign_request, signer), (frozen.secret_key, frozen.token))


def _sign_request(signer: SigV4Auth, request: httpx.Request) -> None:
    """Signs the target and body of `request`, and only the headers that intermediaries do not modify."""
    path, _, query = request.extensions["target"].decode("latin-1").partition("?")
    signed = AWSRequest(
        method=request.method,
        url=f"{request.url.scheme}://{request.headers['host']}{path}",
        params=parse_qsl(query, keep_blank_values=True),
        headers={name: value for name, value in request.headers.items() if name.startswith(SIGNED_PREFIXES)},
        data=request.content,
    )
    signer.add_auth(signed)
    request.headers.update(dict(signed.headers.items()))
