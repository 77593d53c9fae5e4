"""Generates a draft policy from an audit log.

`usage` selects the calls, `callers` selects each rule's roles, `argument` aggregates argument values, `generalization`,
`commands` and `sql` generalize one value, `identifiers` learns a format from many, and `draft` renders the YAML.
Memory is bounded regardless of the log's size.
"""

from callgate.audit_tools.learn.draft import render_policy
from callgate.audit_tools.learn.usage import UsageCollector

__all__ = ["UsageCollector", "render_policy"]
