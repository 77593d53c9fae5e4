"""The result of a lint check."""

from dataclasses import dataclass
from typing import Any, Self

from callgate.policy.evaluation.rules import Rule


@dataclass(frozen=True, slots=True)
class Finding:
    file: str
    line: int
    rule_id: str | None
    code: str
    message: str

    @classmethod
    def from_rule(cls, rule: Rule, code: str, message: str) -> Self:
        return cls(rule.file, rule.line, rule.id, code, message)

    def format_line(self) -> str:
        subject = f"rule {self.rule_id}: " if self.rule_id else ""
        return f"{self.file}:{self.line}: {subject}{self.message} [{self.code}]"

    def to_json(self) -> dict[str, Any]:
        return {"file": self.file, "line": self.line, "rule": self.rule_id, "code": self.code, "message": self.message}
