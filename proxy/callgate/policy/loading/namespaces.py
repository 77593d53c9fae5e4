"""Compiles the `lookups` and `let` sections of a policy file."""

from callgate.policy.evaluation.conditions import build_expression
from callgate.policy.expressions import Namespace
from callgate.policy.expressions.namespace import find_names
from callgate.policy.loading.sources import FileScope
from callgate.policy.lookups import Lookup
from callgate.policy.schema.errors import RuleError
from callgate.policy.schema.policy_file import PolicyFile
from callgate.text import escape_unprintable


def build_namespace(scope: FileScope, file: PolicyFile) -> Namespace:
    """Returns the names that the expressions of `file` may use. Raises FileError for an invalid entry."""
    document = scope.document
    namespace = Namespace(scope.get_variable)
    for name, entry in file.lookups.items():
        location = ("lookups", name)
        try:
            namespace.validate_new_name(name)
            namespace.lookups[name] = Lookup(name, entry, f"{document.path}:{document.get_line(location)}")
        except ValueError as error:
            raise document.build_error(location, f"lookup `{escape_unprintable(name)}`: {error}") from None
    for name, text in file.let.items():
        location = ("let", name)
        try:
            namespace.validate_new_name(name)
            namespace.bindings[name] = build_expression(text, namespace, location)
        except (ValueError, RuleError) as error:
            cause = str(error)
            for used in find_names(text):
                if used in file.let and f"unknown name `{used}`" in cause:
                    cause = f"it uses `{used}`, but an entry may use only earlier ones, so that there is no cycle"
            raise document.build_error(location, f"let `{escape_unprintable(name)}`: {cause}") from None
    return namespace
