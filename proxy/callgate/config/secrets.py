"""Finds the secrets in a config, at any depth."""

from collections.abc import Iterator
from urllib.parse import unquote, urlsplit

from pydantic import BaseModel, SecretStr

from callgate.config.model import Config


def iter_config_secrets(config: Config) -> Iterator[str]:
    yield from iter_secret_values(config)
    for service in config.services.values():
        yield from service.credentials
    if config.store and (password := urlsplit(config.store.get_secret_value()).password):
        yield unquote(password)


def iter_secret_values(value: object) -> Iterator[str]:
    if isinstance(value, SecretStr):
        yield value.get_secret_value()
    elif isinstance(value, BaseModel):
        yield from iter_secret_values(vars(value))
    elif isinstance(value, dict):
        for entry in value.values():
            yield from iter_secret_values(entry)
