"""Loopback mocks of cloud signature verification and token endpoints."""

import itertools
import re
import sys

from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials

from tests.support.apis.bedrock import NO_AWS_ACCOUNT
from tests.support.provider import build_raw_json

REGION = "eu-west-1"
# Prevents the libraries from using a metadata service or the developer's account.
NO_CLOUD_ACCOUNT = NO_AWS_ACCOUNT | {"NO_GCE_CHECK": "true", "AZURE_TOKEN_CREDENTIALS": "WorkloadIdentityCredential"}
SIGNATURE = re.compile(r"AWS4-HMAC-SHA256 Credential=(\w+)/(\S+), SignedHeaders=(\S+), Signature=(\w+)")
SECRET_KEYS = {"AKIDOFCALLGATE": "secret/of/callgate"}
SESSION_TOKEN = "session/token+of/callgate"


def get_signature_error(received):
    """Recomputes the received request's signature with botocore. Returns AWS's error message, or None."""
    match = SIGNATURE.fullmatch(received.headers.get("authorization", ""))
    if not match or match[1] not in SECRET_KEYS:
        return "The security token included in the request is invalid."
    key_id, scope, names, signature = match.groups()
    names = names.split(";")
    if "host" not in names or any(name.startswith("x-amz-") and name not in names for name in received.headers):
        return "A header that must be signed is not."
    url = f"http://{received.headers['host']}{received.path}"
    request = AWSRequest(received.method, url, {name: received.headers[name] for name in names}, received.body)
    request.context["timestamp"] = received.headers["x-amz-date"]
    signer = SigV4Auth(Credentials(key_id, SECRET_KEYS[key_id]), "bedrock", REGION)
    expected = signer.signature(signer.string_to_sign(request, signer.canonical_request(request)), request)
    if (scope, signature) != (signer.credential_scope(request), expected):
        return "The request signature we calculated does not match the signature you provided."
    return None


def require_signature(*entries):
    """Returns provider script `entries` that respond with 403 unless the request's signature is valid."""

    def wrap_entry(entry):
        return lambda received: (
            build_raw_json({"message": error}, 403) if (error := get_signature_error(received)) else entry
        )

    return [wrap_entry(entry) for entry in entries]


def write_aws_profile(directory, name, program):
    """Returns the environment for a profile `name` whose `credential_process` runs `program`."""
    (directory / "issue.py").write_text(program)
    (directory / "config").write_text(
        f"[profile {name}]\ncredential_process = {sys.executable} {directory / 'issue.py'}\n"
    )
    return NO_CLOUD_ACCOUNT | {"AWS_CONFIG_FILE": str(directory / "config")}


def build_token_endpoint(seconds):
    """Returns a provider script for an OAuth token endpoint whose tokens expire after `seconds`."""
    numbers = itertools.count(1)
    return lambda received: build_raw_json(
        {"access_token": f"access-token-{next(numbers)}", "token_type": "Bearer", "expires_in": seconds}
    )
