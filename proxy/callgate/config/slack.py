"""The `approvals.slack` section."""

from typing import Annotated

from pydantic import Field, SecretStr, StringConstraints, ValidationInfo, field_validator

from callgate.config.units import Section, parse_http_url

TOKEN_PREFIXES = {"bot_token": "xoxb-", "app_token": "xapp-"}

Name = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]


class Slack(Section):
    bot_token: SecretStr
    """The Slack app's bot token, which starts with `xoxb-`."""
    app_token: SecretStr
    """An app-level token with the `connections:write` scope, which starts with `xapp-`."""
    channel: Name
    """The ID of the channel that receives approval requests. The app must be a member."""
    roles: dict[Name, Name] = Field(default_factory=dict)
    """For each role, the ID or handle of the Slack user group whose members have it."""
    api_url: str = "https://slack.com/api/"
    """The base URL of the Web API, which differs for GovSlack."""

    @field_validator(*TOKEN_PREFIXES)
    @classmethod
    def _validate_token(cls, secret: SecretStr, info: ValidationInfo) -> SecretStr:
        token, prefix = secret.get_secret_value().strip(), TOKEN_PREFIXES[str(info.field_name)]
        if not token.startswith(prefix):
            raise ValueError(f"expected a token that starts with {prefix}")
        return SecretStr(token)

    @field_validator("api_url")
    @classmethod
    def _validate_api_url(cls, url: str) -> str:
        return parse_http_url(url.strip()).geturl()
