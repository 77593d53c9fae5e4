"""The schema of each record type, which is published as a JSON Schema and validated by the commands that read a log."""

from typing import Annotated, Any, Literal, NotRequired, TypedDict

from pydantic import ConfigDict, Field, TypeAdapter, ValidationError, with_config
from pydantic.json_schema import GenerateJsonSchema

from callgate.audit.records import FORMAT, Record
from callgate.audit.tool_use import DecisionFields

Count = Annotated[int, Field(ge=0)]
StoredFrom = Annotated[
    str, Field(description="The provider was not called: the response is the one stored by the request with this id.")
]
Agent = Annotated[str, Field(description="An entry of the config's `agents`. Absent for the top-level policy.")]
Hash = Annotated[str, Field(pattern="^[0-9a-f]{64}$")]


@with_config(ConfigDict(strict=True, use_attribute_docstrings=True))
class _Record(TypedDict):
    timestamp: Annotated[int, Field(ge=0, lt=2**47)]
    """Unix time in milliseconds."""
    instance: str
    """Names the process; new at each start."""
    seq: Count
    """The number of lines before this one in its tree."""
    tree: str
    """Names the log: the instance that began it."""
    prev: Hash
    """The RFC 9162 root of the lines before this one."""
    crc: str
    """CRC-32 of the line up to this field."""


class _RequestRecord(_Record):
    request_id: str
    session_id: NotRequired[str]
    trace_id: NotRequired[str]
    """From the caller's traceparent header."""
    user: NotRequired[str]
    roles: NotRequired[list[str]]
    actor: NotRequired[str]
    """Who acts for `user`: the user of a key with `impersonate`, or a JWT's `act.sub`."""
    agent: NotRequired[Agent]


class _ContentRecord(_RequestRecord):
    masked: NotRequired[list[str]]
    """The paths of values that were masked, in whole or in part."""


class SystemShape(_Record):
    """An event of the proxy or of the log itself."""

    type: Literal["system"]
    event: str
    """start, stop, checkpoint, torn_line, records_lost, or policy, keys or certificates with _loaded or _rejected."""
    format: int
    version: str
    agent: NotRequired[Agent]
    cause: NotRequired[str]
    """Of a checkpoint: interval, rotation or stop. Of a rejection: what was wrong."""
    peaks: NotRequired[list[Hash]]
    """Of a checkpoint: the roots of the complete subtrees that make up `prev`, largest first."""
    signature: NotRequired[str]
    """Of a checkpoint: Ed25519, over the line up to this field."""
    count: NotRequired[Count]
    """Of records_lost and keys_loaded: how many."""


class ToolUseShape(_ContentRecord, DecisionFields):
    """One decision, written before it takes effect."""

    type: Literal["tool_use"]
    index: Count
    """Its index among the decisions of its request."""
    tool_id: NotRequired[str]
    tool_name: str
    stored_from: NotRequired[StoredFrom]
    argument_names: NotRequired[list[str]]
    arguments_sha256: NotRequired[Hash]
    input: NotRequired[dict[str, Any]]


class HostedToolUseShape(_ContentRecord):
    """A call that the provider ran itself, as its response reports it. It is not a decision."""

    type: Literal["hosted_tool_use"]
    tool_id: NotRequired[str]
    tool_name: str
    """hosted:TYPE."""
    mcp_server: NotRequired[str]
    mcp_tool: NotRequired[str]
    argument_names: NotRequired[list[str]]
    arguments_sha256: NotRequired[Hash]
    input: NotRequired[dict[str, Any]]


class QuestionShape(_ContentRecord):
    """An approval request for a call. Written before an approver can respond."""

    type: Literal["question"]
    question: str
    """The approval request's id."""
    tool_id: NotRequired[str]
    tool_name: str
    rules: list[str]
    reason: str
    policy: str
    expires_at: NotRequired[Count]
    """Unix time in milliseconds."""
    kept: bool
    """The approval request is durable: it outlives its HTTP request."""
    argument_names: list[str]
    arguments_sha256: Hash
    input: NotRequired[dict[str, Any]]


class ApprovalShape(_Record):
    """An approval request or an unconsumed approval ended, or a grant changed. Written before it takes effect."""

    type: Literal["approval"]
    event: str
    """approved, denied, cancelled, expired, covered (by a grant), reclaimed, remembered or revoked."""
    request_id: NotRequired[str]
    """Of reclaimed: the request that did not release the approved call, whatever its `tool_use` record says."""
    question: NotRequired[str]
    tool_name: NotRequired[str]
    arguments_sha256: NotRequired[Hash]
    user: NotRequired[str]
    """The caller."""
    actor: NotRequired[str]
    agent: NotRequired[Agent]
    session_id: NotRequired[str]
    approver: NotRequired[str]
    verified: NotRequired[bool]
    """The approver's name came from a key or a JWT."""
    reason: NotRequired[str]
    answer: NotRequired[str]
    """The id of a grant."""
    lasts: NotRequired[str]
    """session or always."""
    covers: NotRequired[str]
    """A description of the grant's scope. Omitted with `content: digests`."""
    masked: NotRequired[list[str]]


class SuspensionShape(_Record):
    """A suspension began or ended. Written before it takes effect."""

    type: Literal["suspension"]
    event: str
    """suspended or resumed."""
    suspension: str
    """The suspension's id."""
    agent: NotRequired[str]
    user: NotRequired[str]
    session_id: NotRequired[str]
    tool_name: NotRequired[str]
    all: NotRequired[Literal[True]]
    actor: str
    """Who suspended or resumed."""
    verified: bool
    """The name in `actor` came from a key or a JWT."""
    reason: NotRequired[str]
    masked: NotRequired[list[str]]


class StatsShape(TypedDict, total=False):
    """Unknown values are omitted."""

    duration_ms: float
    ttft_ms: float
    mean_itl_ms: float
    input_tokens: Count
    """Includes cache reads and cache writes."""
    output_tokens: Count
    cached_tokens: Count
    cache_write_tokens: Count
    total_cost_usd: float


class _FinalRecord(_RequestRecord):
    upstream: NotRequired[str]
    api: NotRequired[str]
    stored_from: NotRequired[StoredFrom]
    model: NotRequired[str]
    stop_reason: NotRequired[str]
    stats: StatsShape


class DoneShape(_FinalRecord):
    """The request succeeded."""

    type: Literal["done"]


class ErrorShape(_FinalRecord):
    """The request failed or was cancelled."""

    type: Literal["error"]
    code: str
    message: str
    retryable: bool
    details: dict[str, Any]
    released: NotRequired[Literal[False]]
    """Present with `withheld`."""
    withheld: NotRequired[list[Count]]
    """The indexes of calls that were not released, whatever their own records say."""


class PartialShape(_RequestRecord):
    """A call is still being buffered."""

    type: Literal["partial"]
    index: int
    held_bytes: Count


class ToolOfferedShape(_Record):
    """A request offered a tool whose name or definition this process has not recorded that day."""

    type: Literal["tool_offered"]
    tool_name: str
    definition_sha256: Hash
    """The digest of the tool's description and schema."""
    user: NotRequired[str]
    agent: NotRequired[Agent]


class RedactionShape(_RequestRecord):
    """Secrets were redacted from the request's tool results before it went to the provider."""

    type: Literal["redaction"]
    kinds: dict[str, Count]
    """The count of each kind in the whole conversation."""


class ToolResultShape(_ContentRecord):
    """The result of an earlier call."""

    type: Literal["tool_result"]
    tool_id: NotRequired[str]
    tool_name: NotRequired[str]
    success: NotRequired[bool]
    """Absent if the API has no error flag for this result."""
    output_sha256: Hash
    output: NotRequired[str]


class MessageShape(_ContentRecord):
    """Only with `content: all`."""

    type: Literal["user_message", "assistant_message"]
    role: NotRequired[Literal["system", "user"]]
    attachments: NotRequired[list[str]]
    content: str


class ContextItemShape(_ContentRecord):
    """A part of a conversation, or a tool that a request offers. Only with `content: all`."""

    type: Literal["context_item"]
    item: str
    """Its id, by which later `context` records of the same instance list it."""
    kind: Literal["message", "call", "result", "unseen", "tool"]
    role: NotRequired[Literal["system", "user"]]
    content: NotRequired[str]
    """A message's text, a tool's JSON Schema, or the kind of server-side history."""
    tool_name: NotRequired[str]
    input: NotRequired[dict[str, Any]]
    call: NotRequired[str]
    """Of a result: the item of the call that it answers."""
    success: NotRequired[bool]
    output: NotRequired[str]
    output_sha256: NotRequired[Hash]
    """Replaces `output` where a `tool_result` record has the text."""


class OfferedToolsShape(TypedDict):
    items: list[str]
    """The offered tools that were called."""
    complete: bool
    """The request lists its tools in full."""
    forbidden: bool
    """The request tells the model to call no tool."""


class ContextShape(_ContentRecord):
    """The policy's inputs for the request's next calls. Only with `content: all`."""

    type: Literal["context"]
    steps: list[str]
    """The conversation's items, in order."""
    tools: OfferedToolsShape
    claims: NotRequired[dict[str, Any]]


class _PublishedNames(GenerateJsonSchema):
    """Removes the `Shape` suffix of the class names from the published schema."""

    def normalize_name(self, name: str) -> str:
        return super().normalize_name(name).removesuffix("Shape")


_RECORD: TypeAdapter[Any] = TypeAdapter(
    Annotated[
        SystemShape
        | ToolUseShape
        | HostedToolUseShape
        | QuestionShape
        | ApprovalShape
        | SuspensionShape
        | DoneShape
        | ErrorShape
        | PartialShape
        | RedactionShape
        | ToolOfferedShape
        | ToolResultShape
        | MessageShape
        | ContextShape
        | ContextItemShape,
        Field(discriminator="type"),
    ]
)


def build_record_schema() -> dict[str, Any]:
    schema = _RECORD.json_schema(schema_generator=_PublishedNames)
    for name, shape in schema["$defs"].items():
        shape["title"] = name
    del schema["discriminator"]  # Strict validators refuse this OpenAPI keyword.
    schema["$defs"]["System"]["properties"]["format"]["const"] = FORMAT
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": f"Callgate audit record, format {FORMAT}",
        "description": "One line of an audit log. A later release may add fields without changing the format.",
        **schema,
    }


def is_valid_record(record: Record) -> bool:
    try:
        _RECORD.validate_python(record)
    except ValidationError:
        return False
    return True
