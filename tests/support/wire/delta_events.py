"""Delta events in each dialect's real format, the events around them, and the fields to insert as mutations."""

import itertools

from tests.support.wire import harness

CHAT_CALL = {"index": 0, "id": "a", "function": {"name": "read", "arguments": ""}}
FUNCTION_CALL = {"type": "function_call", "id": "fc", "call_id": "a", "name": "read", "arguments": ""}
FUNCTION_STEP = {"type": "function_call", "id": "a", "name": "read", "arguments": {}}
GEMINI_CALL = {"functionCall": {"name": "read", "willContinue": True}}
GEMINI_CALL_END = {"functionCall": {"partialArgs": [{"jsonPath": "$.a", "stringValue": ""}]}}
CONVERSE_CALL = {"toolUse": {"toolUseId": "a", "name": "read"}}
OLLAMA_CALL = {"function": {"name": "read", "arguments": {}}}
_serials = itertools.count(1000)  # Makes each event's variable fields differ from those of the previous event.
TOOL_USE = {"type": "tool_use", "id": "a", "name": "read", "input": {}}


def build_chunk(delta, finish=None):
    choice = {"index": 0, "delta": delta, "finish_reason": finish}
    return {"id": "c", "created": 1, "model": "m", "choices": [choice], "obfuscation": "x"}


def build_chat_text(text):
    return build_chunk({"content": text})


def build_chat_arguments(text):
    return build_chunk({"tool_calls": [{"index": 0, "function": {"arguments": text}}]})


def build_block_event(kind, index=0, **fields):
    return {"type": f"content_block_{kind}", "index": index, **fields}


def build_anthropic_text(text):
    return build_block_event("delta", delta={"type": "text_delta", "text": text})


def build_anthropic_arguments(text):
    return build_block_event("delta", delta={"type": "input_json_delta", "partial_json": text})


def build_opening_events(*blocks):
    starts = [build_block_event("start", index, content_block=block) for index, block in blocks]
    return [{"type": "message_start", "message": {"id": "m", "model": "m", "content": []}}, *starts]


def build_responses_delta(family, text):
    serial = next(_serials)
    location = {"sequence_number": serial, "item_id": f"i{serial}", "output_index": 0}
    return {"type": f"response.{family}.delta", **location, "delta": text, "logprobs": [], "obfuscation": str(serial)}


def build_responses_text(text):
    return build_responses_delta("output_text", text)


def build_responses_arguments(text):
    return build_responses_delta("function_call_arguments", text)


def build_item_event(item, index=0):
    return {"type": "response.output_item.added", "sequence_number": 1, "output_index": index, "item": item}


def build_gemini_event(part, **fields):
    usage = {"candidatesTokenCount": next(_serials), "promptTokensDetails": [{"modality": "TEXT", "tokenCount": 8}]}
    return {"candidates": [{"content": {"parts": [part]}, "index": 0, **fields}], "usageMetadata": usage}


def build_gemini_text(text):
    return build_gemini_event({"text": text}) | {"modelVersion": "m", "responseId": "r"}


def build_gemini_arguments(text):
    fragment = {"jsonPath": "$.a", "stringValue": text, "willContinue": True}
    return build_gemini_event({"functionCall": {"partialArgs": [fragment], "willContinue": True}})


def build_step_event(kind, index=0, **fields):
    return {"event_type": f"step.{kind}", "index": index, "event_id": str(next(_serials)), **fields}


def build_interactions_text(text):
    return build_step_event("delta", delta={"type": "text", "text": text})


def build_interactions_arguments(text):
    return build_step_event("delta", delta={"type": "arguments_delta", "arguments": text})


def build_ollama_event(**message):
    return {"model": "m", "created_at": str(next(_serials)), "message": {"role": "assistant", **message}, "done": False}


def build_ollama_text(text):
    return build_ollama_event(content=text)


def build_converse_event(kind, index=0, **fields):
    return {f"contentBlock{kind}": {"contentBlockIndex": index, **fields, "p": "abc"[: next(_serials) % 4]}}


def build_converse_text(text):
    return build_converse_event("Delta", delta={"text": text})


def build_converse_arguments(text):
    return build_converse_event("Delta", delta={"toolUse": {"input": text}})


OPENINGS = {
    "chat": {
        "nothing": [],
        "text": [build_chunk({"role": "assistant"})],
        "a call": [build_chunk({"tool_calls": [CHAT_CALL]})],
        "two calls": [build_chunk({"tool_calls": [CHAT_CALL, CHAT_CALL | {"index": 1, "id": "z"}]})],
        "a custom call": [build_chunk({"tool_calls": [{"index": 0, "id": "a", "custom": {"name": "sql"}}]})],
        "a finished call": [build_chunk({"tool_calls": [CHAT_CALL]}, "tool_calls")],
    },
    "anthropic": {
        "nothing": [],
        "text": build_opening_events((0, {"type": "text", "text": ""})),
        "a call": build_opening_events((0, TOOL_USE)),
        "text behind a call": build_opening_events((1, TOOL_USE), (0, {"type": "text", "text": ""})),
        "the provider's tool": build_opening_events((0, TOOL_USE | {"type": "server_tool_use"})),
        "an unknown block": build_opening_events((0, {"type": "new"})),
        "a moved block": build_opening_events((5, {"type": "text", "text": ""}), (0, {"type": "text", "text": ""})),
    },
    "responses": {
        "nothing": [],
        "text": [build_item_event({"type": "message", "id": "m"})],
        "a call": [build_item_event(FUNCTION_CALL)],
        "text behind a call": [build_item_event(FUNCTION_CALL, 1), build_item_event({"type": "message", "id": "m"})],
        "an edited event": [{"type": "response.metadata", "item": FUNCTION_CALL, "sequence_number": 10**9}],
    },
    "gemini": {
        "text": [build_gemini_text("")],
        "a call": [build_gemini_event(GEMINI_CALL)],
        "a finish reason": [build_gemini_event(GEMINI_CALL, finishReason="STOP")],
    },
    "interactions": {
        "nothing": [],
        "text": [build_step_event("start", step={"type": "model_output"})],
        "a call": [build_step_event("start", step=FUNCTION_STEP)],
        "an unknown step": [build_step_event("start", step={"type": "new"})],
    },
    "ollama": {"text": [], "a call": [build_ollama_event(tool_calls=[OLLAMA_CALL])]},
    "converse": {
        "text": [],
        "a call": [build_converse_event("Start", start=CONVERSE_CALL)],
        "text behind a call": [build_converse_event("Start", 1, start=CONVERSE_CALL)],
        "an unknown block": [build_converse_event("Start", start={"new": {}})],
        "a moved block": [build_converse_event("Delta", 5, delta={"text": "a"})],
    },
}
ENDINGS = {
    "responses": [
        {"type": "response.completed", "response": {"id": "r", "status": "completed", "output": [FUNCTION_CALL]}},
    ],
    "gemini": [{"candidates": [{"content": {"parts": [GEMINI_CALL_END]}, "finishReason": "STOP"}]}],
    "interactions": [
        build_step_event("stop"),
        {"event_type": "interaction.completed", "interaction": {"status": "requires_action"}},
    ],
    "ollama": [build_ollama_event(tool_calls=[OLLAMA_CALL]) | {"done": True, "done_reason": "stop"}],
    "converse": [build_converse_event("Stop"), {"messageStop": {"stopReason": "tool_use"}}, {"metadata": {}}],
    "chat": [build_chunk({}, "tool_calls"), harness.DONE],
    "anthropic": [
        build_block_event("stop"),
        {"type": "message_delta", "delta": {"stop_reason": "tool_use"}},
        {"type": "message_stop"},
    ],
}
INSERTIONS = {
    "responses": [
        *({"item": FUNCTION_CALL}, {"response": {"output": [FUNCTION_CALL]}}, {"call_id": "a"}, {"error": {"code": 1}}),
        *({"type": "response.completed"}, {"type": "response.new.delta"}, {"extra": FUNCTION_CALL}),
        *({"output_index": None, "item_id": "fc"}, {"sequence_number": FUNCTION_CALL}),
    ],
    "gemini": [
        *(GEMINI_CALL, {"name": "wipe"}, {"args": {"a": 1}}, {"id": "b"}, {"thought": True}, {"numberValue": 1}),
        *({"thoughtSignature": "s"}, {"finishReason": "STOP"}, {"promptFeedback": {"blockReason": "x"}}),
    ],
    "interactions": [
        *({"step": FUNCTION_STEP}, {"type": "arguments_delta"}, {"type": "function_call"}, {"error": {"code": 1}}),
        *({"event_type": "step.stop"}, {"usage": {"total_input_tokens": 1}}, {"annotations": [{}]}),
    ],
    "ollama": [
        *({"tool_calls": [OLLAMA_CALL]}, {"Tool_Calls": [OLLAMA_CALL]}, {"thinking": "a"}, {"thinking": ""}),
        {"error": "a"},
    ],
    "converse": [
        *({"start": CONVERSE_CALL}, CONVERSE_CALL, {"toolUse": {"input": " "}}, {"text": "a"}, {"toolUse": None}),
        *({"reasoningContent": {"text": "a"}}, {"signature": "a"}),
    ],
    "chat": [
        *({"tool_calls": [CHAT_CALL]}, {"function_call": CHAT_CALL["function"]}),
        *({"message": {"tool_calls": [CHAT_CALL]}}, {"usage": {"prompt_tokens": 1}}, {"error": {"code": 1}}),
        *({"citations": ["a"]}, {"logprobs": {"a": 1}}, {"native_finish_reason": "x"}, {"id": "b"}),
        *({"type": "function"}, {"name": None}, {"id": None}, {"reasoning": ""}, {"extra": None}, {"extra": 0}),
        *({"name": "wipe"}, {"content": "a"}, {"reasoning": "a"}, {"reasoning_details": [{"text": "a"}]}),
    ],
    "anthropic": [
        *({"content_block": TOOL_USE}, {"partial_json": " "}, {"incomplete": True}, {"error": {"code": 1}}),
        *({"signature": "a"}, {"type": "input_json_delta"}, {"type": "content_block_stop"}),
    ],
}
for table in (OPENINGS, ENDINGS, INSERTIONS):
    table["invoke"] = table["anthropic"]
    table["websocket"] = table["responses"]

TEXT_RUNS = [
    ("chat", "text", build_chat_text),
    ("anthropic", "text", build_anthropic_text),
    ("invoke", "text", build_anthropic_text),
    ("responses", "text", build_responses_text),
    ("websocket", "text", build_responses_text),
    ("gemini", "text", build_gemini_text),
    ("interactions", "text", build_interactions_text),
    ("ollama", "text", build_ollama_text),
    ("converse", "text", build_converse_text),
]
ARGUMENT_RUNS = [
    ("chat", "a call", build_chat_arguments),
    ("anthropic", "a call", build_anthropic_arguments),
    ("invoke", "a call", build_anthropic_arguments),
    ("responses", "a call", build_responses_arguments),
    ("websocket", "a call", build_responses_arguments),
    ("gemini", "a call", build_gemini_arguments),
    ("interactions", "a call", build_interactions_arguments),
    ("converse", "a call", build_converse_arguments),
]
