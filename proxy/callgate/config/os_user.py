"""The operating system's name for the current user."""

import getpass
import os


def get_login_name() -> str:
    try:
        return getpass.getuser()
    except KeyError, OSError:  # A container's user often has no name.
        return f"uid {os.getuid()}"
