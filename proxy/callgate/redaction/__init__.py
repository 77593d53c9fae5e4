"""Redacts secrets from tool results before a request is forwarded to the provider."""

from callgate.redaction.patterns import SecretPattern
from callgate.redaction.placeholder import PLACEHOLDER_REASON, contains_placeholder
from callgate.redaction.redactor import RedactedRequest, Redactor

__all__ = ["PLACEHOLDER_REASON", "RedactedRequest", "Redactor", "SecretPattern", "contains_placeholder"]
