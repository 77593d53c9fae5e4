"""Binds the proxy's ports. It imports no server code, so `callgate run` can start an agent before that loads."""

from callgate.admin import resolve_admin_token
from callgate.config.model import Config
from callgate.net.listener import Listener


class Listeners:
    """Connections wait in the backlog until a `Service` serves them."""

    def __init__(self, config: Config) -> None:
        self.proxy = Listener(config.listen, "--listen or `listen`", config.tls)
        self.admin: Listener | None = None
        self.admin_token = ""
        self.generated_token: str | None = None
        """The admin token, if generated. It must be shown only to the operator."""
        if config.admin:
            self.admin_token, is_generated = resolve_admin_token(config)
            self.generated_token = self.admin_token if is_generated else None
            self.admin = Listener(config.admin.listen, "`admin.listen`", config.admin.tls)
