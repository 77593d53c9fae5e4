"""CEL expressions. The library is imported only when a policy has one."""

from callgate.policy.expressions.expression import Expression
from callgate.policy.expressions.inputs import IndeterminateError
from callgate.policy.expressions.namespace import Namespace

__all__ = ["Expression", "IndeterminateError", "Namespace"]
