"""Loads the config. Precedence: flags, then environment variables, then the file."""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from callgate import yamlfile
from callgate.config.agents import Agent
from callgate.config.environment import find_setting_variables
from callgate.config.expansion import find_referenced_variables
from callgate.config.layers import ConfigLayers
from callgate.config.model import Config
from callgate.config.shape import KeyPath
from callgate.config.upstreams import DEFAULT_UPSTREAMS

CONFIG_VARIABLE = "CALLGATE_CONFIG"
DEFAULT_LISTEN_VARIABLE = "CALLGATE_DEFAULT_LISTEN"
"""Set by the image. CALLGATE_LISTEN would override a mounted config, and expose a listener meant for loopback."""


def get_config_path(flag: Path | None, environ: Mapping[str, str] = os.environ) -> Path | None:
    """Returns the path in `--config` or CALLGATE_CONFIG. There is no search, as an agent could plant a file."""
    named = flag or environ.get(CONFIG_VARIABLE, "").strip()
    return _make_absolute(Path(named), Path.cwd()) if named else None


def load_config(
    path: Path | None,
    *,
    policy: str | None = None,
    upstream: str | None = None,
    listen: str | None = None,
    environ: Mapping[str, str] = os.environ,
    check_conflicts: bool = True,
) -> Config:
    """Returns the config with absolute paths. A FileError names the line, variable or flag that is invalid.

    A key reload passes `check_conflicts=False`, so that the last key can be revoked.
    """
    path = get_config_path(path, environ)
    layers = ConfigLayers(yamlfile.read_document(path) if path else None)
    flag_values: list[tuple[KeyPath, object, str]] = [
        (("policy",), policy, "--policy"),
        (("listen",), listen, "--listen"),
        (("upstreams", "openai"), None if upstream is None else {"url": upstream}, "--upstream"),
    ]
    flags = [flag for flag in flag_values if flag[1] is not None]
    for variable in find_setting_variables(environ):
        if not any(variable.key_path[: len(key_path)] == key_path for key_path, _, _ in flags):
            layers.set_value(variable.key_path, variable.parse_value(), variable.name)
    for flag in flags:
        layers.set_value(*flag)
    if "listen" not in layers and (default := environ.get(DEFAULT_LISTEN_VARIABLE)):
        layers.set_value(("listen",), default, DEFAULT_LISTEN_VARIABLE)
    try:
        config = Config.model_validate(layers.get_expanded_data(environ))
    except ValidationError as error:
        raise layers.build_error(_iter_problems(error)) from None
    if not config.listen.is_loopback and layers.is_default_upstream("ollama"):
        # Ollama has no authentication, so exposing it beyond loopback requires explicit configuration.
        upstreams = {name: each for name, each in config.upstreams.items() if name != "ollama"}
        config = config.model_copy(update={"upstreams": upstreams})
    if check_conflicts and (conflicts := list(_find_conflicts(config))):
        raise layers.build_error(conflicts)
    if config.agents:
        agents = {name: _resolve_policy_path(agent, ("agents", name), layers) for name, agent in config.agents.items()}
        config = config.model_copy(update={"agents": agents})
    config = _resolve_policy_path(config, (), layers)
    resolved: Config = _resolve_paths(config, (), layers)
    return resolved


def find_secret_variables(path: Path | None, environ: Mapping[str, str] = os.environ) -> set[str]:
    """Returns the variables that a child process must not inherit: settings, and those that the file expands."""
    path = get_config_path(path, environ)
    names = {variable.name for variable in find_setting_variables(environ)} | ({CONFIG_VARIABLE} & environ.keys())
    return names | find_referenced_variables(yamlfile.read_document(path).data) if path else names


def _iter_problems(error: ValidationError) -> Iterator[tuple[yamlfile.Location, str]]:
    found = yamlfile.list_problems(error, Config)
    ancestors = {tuple(key_path[:length]) for key_path, _ in found for length in range(len(key_path))}
    for key_path, cause in found:
        if tuple(key_path) in ancestors:  # A list whose only entry is invalid would also be reported as empty.
            continue
        yield key_path, cause.replace("`[key]`", f"`{key_path[0]}`")


def _find_conflicts(config: Config) -> Iterator[tuple[KeyPath, str]]:
    """Yields the key path and message for each invalid combination of settings."""
    if not (config.listen.is_loopback or config.identity.keys or config.identity.jwt):
        for name, upstream in config.upstreams.items():
            if upstream.holds_credential:
                key = "api_key" if upstream.api_key else "credentials"
                yield (
                    ("upstreams", name, key),
                    f"anyone who can reach {config.listen} could use the `{key}` of upstream `{name}`; "
                    "listen on loopback, or set `identity.keys` or `identity.jwt` (`trust_headers` is not enough)",
                )
    for name in sorted(config.upstreams.keys() & DEFAULT_UPSTREAMS.keys()):
        if config.upstreams[name].protocol == "mcp":  # Paths such as /v1 reach these names without their prefix.
            yield ("upstreams", name, "protocol"), f"`{name}` is a model provider's name; rename this MCP upstream"
    if config.agents and not (config.identity.required or config.identity.trust_headers):
        yield ("agents",), "`agents` needs `identity`, since a caller with no identity matches no agent"
    if config.approvals and not config.admin:
        yield ("approvals",), "`approvals` needs `admin`, the listener that approvers use"
    if approvals := config.approvals:
        # Only an explicit `timeout` conflicts. The default is capped by `limits.total`.
        if "timeout" in approvals.model_fields_set and (approvals.timeout or 0) > config.limits.total:
            yield (
                ("approvals", "timeout"),
                f"`approvals.timeout` is above `limits.total` ({config.limits.total:g}s), which would end the request "
                "first; raise `limits.total`, or set `approvals.keep` to make approval requests durable",
            )
        if approvals.keep and config.admin and config.admin.token is None:
            yield (
                ("approvals", "keep"),
                "`approvals.keep` needs `admin.token`: durable approval requests are encrypted with it, "
                "and a generated token does not survive a restart",
            )
    if config.admin and config.admin.listen == config.listen and config.listen.port:
        yield ("admin", "listen"), "`admin` needs an address of its own, not that of `listen`"


def _resolve_policy_path[Owner: (Config, Agent)](owner: Owner, key_path: KeyPath, layers: ConfigLayers) -> Owner:
    """Returns `owner`, the section at `key_path`, with an absolute `policy` unless that names a preset."""
    if not owner.policy or owner.policy.startswith("preset:"):
        return owner
    path = _make_absolute(Path(owner.policy), layers.get_base_directory((*key_path, "policy")))
    return owner.model_copy(update={"policy": str(path)})


def _resolve_paths(value: Any, key_path: KeyPath, layers: ConfigLayers) -> Any:
    """Returns `value` with every nested Path made absolute."""
    if isinstance(value, Path):
        return _make_absolute(value, layers.get_base_directory(key_path))
    if isinstance(value, BaseModel):
        fields = {name: _resolve_paths(item, (*key_path, name), layers) for name, item in value}
        return value.model_copy(update={name: item for name, item in fields.items() if item != getattr(value, name)})
    if isinstance(value, dict):
        return {key: _resolve_paths(item, (*key_path, key), layers) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(_resolve_paths(item, (*key_path, index), layers) for index, item in enumerate(value))
    return value


def _make_absolute(path: Path, directory: Path) -> Path:
    """Makes `path` absolute. Symlinks are resolved only before `..`, because a ConfigMap update swaps a symlink."""
    path = directory / os.path.expanduser(path)  # noqa: PTH111 - Path.expanduser raises for a name such as ~draft.yaml
    if ".." not in path.parts:
        return path
    prefix_length = len(path.parts) - path.parts[::-1].index("..")
    return Path(os.path.realpath(Path(*path.parts[:prefix_length])), *path.parts[prefix_length:])
