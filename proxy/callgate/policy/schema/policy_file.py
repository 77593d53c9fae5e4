"""The policy file schema. Docstrings are published as JSON Schema descriptions."""

from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainValidator,
    SerializeAsAny,
    StrictBool,
    TypeAdapter,
    model_validator,
)

from callgate.policy.schema.cases import PolicyTest
from callgate.policy.schema.checks import Checks
from callgate.policy.schema.fields import (
    Many,
    Mode,
    Number,
    OnDeny,
    OnPending,
    Period,
    PolicyModel,
    ShorthandModel,
    Text,
    ToolName,
    Verdict,
    allow_string_form,
    expand_rate_shorthand,
)
from callgate.policy.schema.lookups import LookupEntry
from callgate.policy.schema.selectors import ApproverSelector, Who
from callgate.yamlfile import AnyCase

ArgumentChecks = Annotated[dict[str, Checks], Field(min_length=1)]
_ARGUMENT_CHECKS: TypeAdapter[dict[str, Checks]] = TypeAdapter(ArgumentChecks)


def _validate_condition(data: Any) -> Any:
    """Dispatches on the value's type, since a pydantic union reports each error once per member."""
    if isinstance(data, dict):
        return _ARGUMENT_CHECKS.validate_python(data)
    if not isinstance(data, str):
        raise ValueError("expected a mapping of arguments to checks, an expression, or a list of those")
    return data


_Condition = str | ArgumentChecks
Conditions = Annotated[
    Many[
        Annotated[_Condition, PlainValidator(_validate_condition, json_schema_input_type=_Condition), SerializeAsAny()]
    ],
    Field(min_length=1),
]


class LimitEntry(PolicyModel):
    """A rate limit: a count or sum over released calls in a sliding window. `20/hour` is shorthand for a count."""

    model_config = ConfigDict(json_schema_extra=allow_string_form)

    at_most: Annotated[Number, Field(gt=0)]
    """The maximum count or sum."""
    per: Period
    """The window, such as `day` or `10 minutes`."""
    sum: Text | None = None
    """An expression for the amount that a call adds, such as `args.amount`. Without it, each call adds 1."""
    by: Text | None = None
    """An expression. Each distinct value has its own counter. The default is one counter per caller."""

    @model_validator(mode="before")
    @classmethod
    def _expand_shorthand(cls, data: Any) -> Any:
        return data if isinstance(data, dict) else expand_rate_shorthand(str(data))

    @model_validator(mode="after")
    def _validate_integer_count(self) -> Self:
        if self.sum is None and self.at_most != int(self.at_most):
            raise ValueError("without `sum` it counts calls, so `at_most` must be a whole number")
        return self


class RequirementEntry(PolicyModel):
    """A condition that a call must meet, and what the model is told if it does not."""

    condition: Conditions
    """Checks and expressions, as under `only_if`."""
    message: Text
    """Part of the reason when `condition` does not hold. `{{ EXPRESSION }}` is replaced by its value."""


class RuleEntry(PolicyModel):
    """Gives a verdict on the calls that it applies to. The strictest verdict wins."""

    allow: Many[ToolName] | None = None
    """Tool names or globs to allow."""
    ask: Many[ToolName] | None = None
    """Tool names or globs that require approval."""
    deny: Many[ToolName] | None = None
    """Tool names or globs to deny."""
    if_: Conditions | None = Field(None, alias="if")
    """The rule applies only when these checks and expressions hold."""
    unless: Conditions | None = None
    """The rule does not apply when these checks and expressions hold."""
    only_if: Conditions | None = None
    """For `allow`: when these checks and expressions do not hold, the verdict is `otherwise`."""
    require: Annotated[Many[RequirementEntry], Field(min_length=1)] | None = None
    """For `allow`: like `only_if`, and the reason has the message of every entry that does not hold."""
    otherwise: Annotated[Literal["ask", "deny"], AnyCase] = "deny"
    """The verdict when `only_if` or `require` does not hold, or `limit` is exhausted."""
    who: Who | None = None
    """The rule applies only to these callers."""
    after: Many[ToolName] | None = None
    """The rule applies only after an `untrusted` result, or after a call of one of these tools."""
    limit: LimitEntry | None = None
    """For `allow`: the maximum count or sum of released calls in a window."""
    over_limit: LimitEntry | None = None
    """For `deny` and `ask`: the rule applies only past this count or sum of released calls. It allows nothing."""
    approvers: ApproverSelector | None = None
    """Who may approve this rule's requests. It replaces the config's `approvals.approvers`."""
    match_arguments: Annotated[Many[Text], Field(min_length=1)] | None = None
    """The top-level arguments that identify a repeat of a call whose approval request is durable. The default: all."""
    on_pending: OnPending | None = None
    """What the client receives while this rule's durable approval request is pending."""
    remember: StrictBool = True
    """With `false`, an approval under this rule never creates a grant."""
    mode: Mode = "enforce"
    """`watch` records this rule's verdict without enforcing it."""
    on_deny: OnDeny | None = None
    """What the client receives when this rule withholds a call."""
    id: Text | None = None
    """The rule's name in logs and errors. Without it, `file:line`."""
    reason: str | None = None
    """Shown in logs and errors."""

    @property
    def rate_limit(self) -> LimitEntry | None:
        return self.limit or self.over_limit

    @property
    def verdicts(self) -> dict[Verdict, list[str]]:
        data: dict[Verdict, list[str] | None] = {"allow": self.allow, "ask": self.ask, "deny": self.deny}
        return {verdict: tools for verdict, tools in data.items() if tools is not None}


def _validate_trusted_fields(value: Any) -> Any:
    if value != "all" and not (isinstance(value, list) and all(isinstance(field, str) for field in value)):
        raise ValueError("expected `all` or a list of fields, such as [sender]")
    return value


def _reject_bracketed_all(value: Any) -> Any:
    if value == ["all"]:
        raise ValueError("write `all` without brackets")
    return value


Trusted = Annotated[
    Literal["all"] | list[str], BeforeValidator(_validate_trusted_fields), AfterValidator(_reject_bracketed_all)
]


class IncludeEntry(ShorthandModel):
    """Another policy whose rules are added. A string is shorthand for `file`."""

    file: str
    """A file, relative to this one, or `preset:NAME`."""
    who: Who | None = None
    """Its rules apply only to these callers."""
    mode: Mode = "enforce"
    """`watch` records its rules' verdicts without enforcing them."""

    @property
    def is_confined(self) -> bool:
        """True if its settings must not affect other callers or enforced rules."""
        return self.who is not None or self.mode == "watch"


class RedactEntry(ShorthandModel):
    """A pattern to redact from tool results. A string is shorthand for `pattern`."""

    pattern: Text
    """An RE2 pattern. If it has a group named `secret`, only that group is redacted."""
    kind: str = "secret"
    """The secret's type name in the placeholder and the audit log."""


class PolicyFile(PolicyModel):
    """A Callgate policy."""

    version: Literal[1] = 1
    """The version of this format."""
    default: Verdict = "deny"
    """The verdict when no rule definitely applies."""
    mode: Mode = "enforce"
    """`watch` records verdicts without enforcing them."""
    on_deny: OnDeny = "error"
    """What the client receives instead of a denied call."""
    on_pending: OnPending = "error"
    """What the client receives instead of a call whose durable approval request is pending."""
    include: Many[IncludeEntry] = Field([])
    """Files, relative to this one, or `preset:NAME`. Their rules are added."""
    vars: dict[str, Any] = Field({})
    """Values for `$name`. They override those of included files."""
    lookups: dict[str, LookupEntry] = Field({})
    """Functions for this file's expressions, each of which queries a service."""
    let: dict[str, Text] = Field({})
    """Named expressions for this file's rules. Each may use earlier ones, and is evaluated at most once for a call."""
    workdir: str | None = None
    """The base directory of relative paths in arguments."""
    home: Annotated[Many[str], Field(max_length=1)] = Field([])
    """The directory that `~` expands to in arguments. `[]` means unknown."""
    undeclared: Annotated[Literal["allow", "deny"], AnyCase] = "deny"
    """With `allow`, the rules alone decide a call to a tool that the request did not declare."""
    trust: dict[ToolName, Trusted] = Field({})
    """Tools whose results an attacker cannot write to: `all` of a result, or some of its fields."""
    redact: Many[RedactEntry] = Field([])
    """Patterns to redact from tool results before they reach the provider. Includes add to the list."""
    rules: list[RuleEntry] = Field([])
    """The rules. Their order has no effect."""
    tests: list[PolicyTest] = Field([])
    """Calls and their expected verdicts. They run at every load, and a failure rejects the policy."""
