"""Makes the command's own base URLs the upstreams, so that its key reaches only the provider that issued it."""

import os
from collections.abc import Collection, Sequence
from pathlib import Path

from pydantic import ValidationError

from callgate import yamlfile
from callgate.config.environment import find_setting_variables
from callgate.config.model import Config
from callgate.config.upstreams import DEFAULT_UPSTREAMS, Upstream
from callgate.errors import UserError
from callgate.launch.agents import BaseUrl


def get_explicit_upstreams(config_file: Path | None, flag: str | None) -> set[str]:
    """Returns the default upstreams that `config_file`, Callgate's variables or `flag` set or omit."""
    key_paths = [
        variable.key_path for variable in find_setting_variables(os.environ) if variable.key_path[0] == "upstreams"
    ]
    if ("upstreams",) in key_paths or (config_file and "upstreams" in yamlfile.read_document(config_file).data):
        return set(DEFAULT_UPSTREAMS)
    return {str(key_path[1]) for key_path in key_paths} | ({"openai"} if flag else set())


def inherit_base_urls(
    config: Config, base_urls: Sequence[BaseUrl], explicit_names: Collection[str]
) -> tuple[Config, list[str]]:
    """Returns `config` with each upstream's first entry in `base_urls`, and notices for the operator."""
    upstreams = dict(config.upstreams)
    notices = []
    for name in DEFAULT_UPSTREAMS:
        candidates = [base for base in base_urls if base.upstream == name]
        if candidates and name not in explicit_names:
            first = candidates[0]
            trusted_urls = [DEFAULT_UPSTREAMS[name].url, *(base.url for base in candidates if not base.in_project)]
            if not any(_is_same_base_url(first.url, url) for url in trusted_urls):
                raise UserError(
                    f"{first.source} sets a base URL, and Callgate does not trust the project's files. Name the "
                    f"provider yourself: set CALLGATE_UPSTREAMS__{name.upper()}__URL, or `upstreams` in a config file."
                )
            upstreams[name] = _to_upstream(first)
            notices.append(f"Upstream `{name}` is {upstreams[name].url}, from {first.source}.")
        used = upstreams[name].url if name in upstreams else None
        outcome = f"upstream `{name}` is {used}" if used else f"the config has no upstream `{name}`"
        notices += [
            f"{base.source} is not used: {outcome}."
            for base in candidates
            if not (used and _is_same_base_url(base.url, used))
        ]
    return config.model_copy(update={"upstreams": upstreams}), notices


def _to_upstream(base: BaseUrl) -> Upstream:
    try:
        return Upstream(url=base.url)
    except ValidationError as error:
        raise UserError(f"{base.source}: {yamlfile.list_problems(error, Upstream)[0][1]}") from None


def _is_same_base_url(one: str, other: str) -> bool:
    return one.rstrip("/").removesuffix("/v1") == other.rstrip("/").removesuffix("/v1")
