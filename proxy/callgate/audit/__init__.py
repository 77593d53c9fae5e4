"""The audit log: record formats, and writing them. The commands that read a log are in `callgate.audit_tools`."""

from callgate.audit.log import AuditLog
from callgate.audit.request_log import RequestLog
from callgate.audit.stats import Stats
from callgate.audit.tool_use import DecisionFields, ToolUse
from callgate.audit.writing.writer import AuditUnavailableError

__all__ = ["AuditLog", "AuditUnavailableError", "DecisionFields", "RequestLog", "Stats", "ToolUse"]
