"""The error raised while compiling a rule. The loader adds the file and line."""

from callgate.yamlfile import Location


class RuleError(Exception):
    """An invalid value or combination of keys in a rule."""

    def __init__(self, location: Location, cause: str) -> None:
        super().__init__(cause)
        self.location = location
        self.cause = cause
