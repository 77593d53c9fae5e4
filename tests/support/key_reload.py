"""Edits `identity.keys` in the config of a running proxy, and reloads it."""

import signal

import yaml

from callgate.config.identity import compute_key_digest
from tests.support.polling import wait_until

ADMIN_TOKEN = "0123456789abcdef" * 3


def build_identity_config(*names):
    return {"keys": [{"sha256": compute_key_digest(name), "user": "ann"} for name in names]}


def get_key_events(proxy):
    return [record["event"] for record in proxy.read_records() if record.get("event", "").startswith("keys_")]


def update_config(proxy, **settings):
    config = yaml.safe_load(proxy.config_file.read_text()) | settings
    proxy.config_file.write_text(yaml.safe_dump(config))


def reload_config(proxy, **settings):
    before = len(get_key_events(proxy))
    update_config(proxy, **settings)
    proxy.process.send_signal(signal.SIGHUP)
    return wait_until(lambda: get_key_events(proxy)[before:])[0]
