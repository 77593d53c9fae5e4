"""The admin listener: probes, metrics, the admin API and the console."""

from callgate.admin.token import resolve_admin_token, write_to_terminal

__all__ = ["resolve_admin_token", "write_to_terminal"]
