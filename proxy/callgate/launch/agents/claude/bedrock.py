"""Claude Code on Amazon Bedrock. A SigV4 signature covers the host, so Callgate signs the requests itself."""

import os
import re
from collections.abc import Mapping, Sequence

from callgate.config.upstreams import AWS_REGION, Upstream
from callgate.errors import UserError
from callgate.launch.agents.base import SdkVariables
from callgate.launch.agents.claude.settings import SettingsLayer, is_enabled
from callgate.launch.agents.settings_files import get_table

UPSTREAM = "bedrock"
ENABLE_VARIABLE = "CLAUDE_CODE_USE_BEDROCK"
BASE_URL = "ANTHROPIC_BEDROCK_BASE_URL"
API_KEY = "AWS_BEARER_TOKEN_BEDROCK"
VARIABLES = SdkVariables(BASE_URL, API_KEY, "ANTHROPIC_CUSTOM_HEADERS", "\n")
"""With `API_KEY` set, Claude Code does not look up AWS credentials itself."""
CONFIGURE_UPSTREAM_HINT = f"Set the upstream `{UPSTREAM}` in a config file."


def build_upstream(variables: Mapping[str, str], layers: Sequence[SettingsLayer]) -> Upstream:
    """Returns the endpoint and credentials that Claude Code would use. `variables` include its settings' `env`."""
    for source, settings, in_project in layers:
        if in_project and get_table(settings, "env").get(BASE_URL):
            raise UserError(
                f"{source} sets {BASE_URL}, and Callgate accepts none from a project. {CONFIGURE_UPSTREAM_HINT}"
            )
    profile = variables.get("AWS_PROFILE") or None
    region = (variables.get("AWS_REGION") or variables.get("AWS_DEFAULT_REGION") or "").strip()
    url = variables.get(BASE_URL, "").strip()
    signs = not (variables.get(API_KEY) or is_enabled(variables, "CLAUDE_CODE_SKIP_BEDROCK_AUTH"))
    if (signs or not url) and not re.fullmatch(AWS_REGION, region):
        raise UserError(f"With {ENABLE_VARIABLE}, set AWS_REGION to the region that you use, such as us-east-1.")
    url = url or f"https://bedrock-runtime.{region}.amazonaws.com"
    if signs:
        _reject_settings_credentials(variables, layers)
    try:
        return (
            Upstream(url=url, credentials="aws", aws_region=region, aws_profile=profile) if signs else Upstream(url=url)
        )
    except ValueError:
        raise UserError(f"{BASE_URL} is not a plain http or https URL.") from None


def _reject_settings_credentials(variables: Mapping[str, str], layers: Sequence[SettingsLayer]) -> None:
    """Raises UserError for credentials that only Claude Code's settings provide: Callgate could sign with others."""
    hint = "Export the credentials, or put them in a profile and set AWS_PROFILE."
    if any(layer.settings.get("awsCredentialExport") for layer in layers):
        raise UserError(f"Callgate signs Claude Code's requests, and does not run `awsCredentialExport`. {hint}")
    if variables.get("AWS_ACCESS_KEY_ID") not in (None, os.environ.get("AWS_ACCESS_KEY_ID")):
        raise UserError(f"Callgate signs Claude Code's requests, and takes no AWS key from its settings. {hint}")
