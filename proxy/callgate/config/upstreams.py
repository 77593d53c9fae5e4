"""The `upstreams` section."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, SecretStr, ValidationInfo, field_validator, model_validator

from callgate.config.units import OneOrMany, Section, Text, parse_http_url

RESERVED_NAMES = ("v1", "healthz", "readyz")
METHODS = ("GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS")
TRANSPORT_HEADERS = ("host", "connection", "content-length", "content-type", "content-encoding", "transfer-encoding")
LENIENT_BY_DEFAULT = re.compile(r"https?://generativelanguage\.googleapis\.com(:\d+)?(/.*)?/openai(/.*)?", re.I)
AWS_REGION = r"[a-z]{2,4}(-[a-z]+)+-\d+"
REGION_IN_HOST = re.compile(rf"\.({AWS_REGION})\.(vpce\.)?(amazonaws\.|api\.aws$)")


def _validate_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._-]*", name):
        raise ValueError("an upstream's name is one path segment: letters, digits, `.`, `_` and `-`")
    if name.lower() in RESERVED_NAMES:
        raise ValueError(f"/{name.lower()} is one of Callgate's own paths; give this upstream another name")
    return name


def _validate_route(entry: str) -> str:
    match = re.fullmatch(r"([A-Za-z]+)\s+((?:/[\w.~:@!$&'()*+,;=-]+)+/?)", entry, re.ASCII)
    if not match or match[1].upper() not in METHODS or {".", ".."} & set(match[2].split("/")):
        raise ValueError("expected a method and a plain path with no query, such as `POST /rerank`")
    return f"{match[1].upper()} {match[2]}"


def _validate_base_url(text: str) -> str:
    url = parse_http_url(text)
    path = url.path.rstrip("/")
    if "?" in text:
        raise ValueError("a base URL has no query (?); each request has its own")
    if {"", ".", ".."} & set(path.split("/")[1:]):
        raise ValueError("a base URL has no `.`, `..` or `//` in its path")
    return f"{url.scheme}://{url.netloc}{path}"


BaseUrl = Annotated[Text, AfterValidator(_validate_base_url)]
UpstreamName = Annotated[str, AfterValidator(_validate_name)]
Route = Annotated[Text, AfterValidator(_validate_route)]


class Upstream(Section):
    protocol: Literal["llm", "mcp"] = "llm"
    """`mcp` for an MCP server that uses Streamable HTTP. Each `tools/call` is authorized before it is forwarded."""
    url: Text
    """The provider's base URL, or an MCP server's endpoint."""
    tool_prefix: Text | None = None
    """The text that the policy sees before the name of each of an MCP server's tools, such as `mcp__shop__`."""
    api_key: SecretStr | None = None
    """The provider key that Callgate holds. Without it, the client's own key is forwarded."""
    key_header: Text | None = None
    """The header that carries `api_key`, if it is not the API's default."""
    credentials: Literal["aws", "google", "azure"] | None = None
    """The cloud whose default credentials Callgate loads and renews, instead of `api_key`."""
    aws_region: Text | None = None
    """The SigV4 signing region, if the URL does not contain it."""
    aws_profile: Text | None = None
    """The profile in the AWS config files that provides the credentials."""
    token_scope: Text | None = None
    """The OAuth scope of a Google or Entra token, if it is not the default."""
    lenient: bool = False
    """Accept the nonstandard finish reasons and stream endings of compatible servers."""
    pass_through: Annotated[tuple[Route, ...], OneOrMany] = ()
    """Routes to forward that are refused by default, such as `POST /rerank`. `*` matches one path segment."""
    ca_file: Path | None = None
    """PEM CA certificates to trust for this upstream, instead of the default ones."""

    @property
    def holds_credential(self) -> bool:
        return bool(self.api_key or self.credentials)

    @property
    def signing_region(self) -> str | None:
        in_host = REGION_IN_HOST.search(parse_http_url(self.url).hostname or "")
        return self.aws_region or (in_host[1] if in_host else None)

    @model_validator(mode="after")
    def _check_credentials(self) -> Self:
        if self.api_key and self.credentials:
            raise ValueError("set either `api_key` or `credentials`, not both")
        if (self.aws_region or self.aws_profile) and self.credentials != "aws":
            raise ValueError("`aws_region` and `aws_profile` have no effect without `credentials: aws`")
        if self.token_scope and self.credentials not in ("google", "azure"):
            raise ValueError("`token_scope` has no effect without `credentials: google` or `credentials: azure`")
        if self.credentials == "aws" and not re.fullmatch(AWS_REGION, self.signing_region or ""):
            raise ValueError("set `aws_region` to the region that requests are signed for, such as us-east-1")
        return self

    @field_validator("url")
    @classmethod
    def _check_url(cls, url: str, info: ValidationInfo) -> str:
        """Keeps the trailing slash of an MCP endpoint, without which many servers respond with a redirect."""
        return _validate_base_url(url) + ("/" if info.data.get("protocol") == "mcp" and url.endswith("/") else "")

    @model_validator(mode="after")
    def _check_protocol(self) -> Self:
        if self.tool_prefix and self.protocol != "mcp":
            raise ValueError("`tool_prefix` has no effect without `protocol: mcp`")
        if self.protocol == "mcp" and (self.pass_through or self.lenient):
            raise ValueError("`pass_through` and `lenient` have no effect with `protocol: mcp`")
        return self

    @field_validator("protocol", "credentials", "aws_region", mode="before")
    @classmethod
    def _normalize_case(cls, value: Any) -> Any:
        return value.strip().lower() if isinstance(value, str) else value

    @model_validator(mode="before")
    @classmethod
    def _apply_lenient_default(cls, value: Any) -> Any:
        if isinstance(value, dict) and LENIENT_BY_DEFAULT.fullmatch(str(value.get("url")).strip()):
            return {"lenient": True} | value
        return value

    @field_validator("api_key")
    @classmethod
    def _check_key(cls, key: SecretStr | None) -> SecretStr | None:
        if key is None:
            return None
        text = key.get_secret_value().strip()  # A secret read from a file often ends in a newline.
        if not text:
            raise ValueError("the key is empty; leave `api_key` out to forward the client's own")
        if not (text.isascii() and text.isprintable()):
            raise ValueError("the key contains a line break or another character that is invalid in a header")
        return SecretStr(text)

    @field_validator("key_header")
    @classmethod
    def _check_header(cls, name: str | None, info: ValidationInfo) -> str | None:
        if name is None:
            return None
        name = name.lower()
        if not re.fullmatch(r"[a-z0-9_-]+", name) or name in TRANSPORT_HEADERS or name.startswith("x-callgate-"):
            raise ValueError("expected the name of the provider's key header, such as api-key")
        if "api_key" in info.data and info.data["api_key"] is None:
            raise ValueError("has no effect without `api_key`")
        return name


DEFAULT_UPSTREAMS = {
    "openai": Upstream(url="https://api.openai.com/v1"),
    "anthropic": Upstream(url="https://api.anthropic.com"),
    "gemini": Upstream(url="https://generativelanguage.googleapis.com"),
    "ollama": Upstream(url="http://127.0.0.1:11434"),
}
