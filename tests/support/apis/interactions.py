import json

from google.genai import _interactions

from tests.support.apis.base import ApiDouble, check_results_match, get_call_ids
from tests.support.apis.gemini import create_gemini_client
from tests.support.reasoning import filter_objects


class ErrorEventError(Exception):
    """Raised for an `error` event, which the SDK yields instead of raising."""


class InteractionsDouble(ApiDouble):
    name = "interactions"
    path_pattern = "/interactions"
    errors = (_interactions.APIError, ErrorEventError)

    def __init__(self):
        self._pending_calls = {}  # The call ids without results, by stored interaction id.
        self._signatures = {}  # The thought signature of each call id.

    def validate_request(self, body, turn):
        steps = filter_objects(body.get("input"))
        calls = [step["id"] for step in steps if step["type"] == "function_call"]
        results = [step["call_id"] for step in steps if step["type"] == "function_result"]
        signatures = [step.get("signature") for step in steps if step["type"] == "thought"]
        if any(self._signatures[call] not in signatures for call in calls if call in self._signatures):
            return "A function call is missing the signature of its thought."
        if previous := body.get("previous_interaction_id"):
            if previous not in self._pending_calls:
                return "Requested entity was not found."
            calls += self._pending_calls[previous]
        if body.get("store") is not False:
            self._pending_calls[f"v1_{turn.id}"] = get_call_ids(turn)
        if turn.thought:
            self._signatures |= dict.fromkeys(get_call_ids(turn), turn.signature)
        return check_results_match(calls, results)

    @staticmethod
    def build_user_message(prompt):
        return {"type": "user_input", "content": [{"type": "text", "text": prompt}]}

    @staticmethod
    def run_turn(agent):
        options = {"store": False} | agent.options
        with create_gemini_client(agent.base_url) as client:
            response = client.interactions.create(model="m", input=agent.history, stream=agent.streamed, **options)
            interaction = assemble_interaction(map(dump_model, response)) if agent.streamed else dump_model(response)
        steps = interaction["steps"]
        agent.texts.append("".join(part["text"] for step in steps for part in step.get("content", ())))
        agent.tokens.append((interaction["usage"]["total_input_tokens"], interaction["usage"]["total_output_tokens"]))
        if options["store"]:
            agent.options = options | {"previous_interaction_id": interaction["id"]}
            agent.history = []
        else:
            agent.history += steps
        calls = [step for step in steps if step["type"] == "function_call"]
        assert interaction["status"] == ("requires_action" if calls else "completed")
        for call in calls:
            result = agent.run_tool(call["name"], call["arguments"])
            agent.history.append({"type": "function_result", "call_id": call["id"], "result": result})


def dump_model(model):
    return model.model_dump(mode="json", exclude_none=True, warnings=False)


def assemble_interaction(events):
    """Assembles an interaction from `events`, keeping the first id. The SDK has no stream helper."""
    interaction = {}
    steps = []
    arguments = {}
    for event in events:
        match event["event_type"]:
            case "error":
                raise ErrorEventError(event["error"]["message"])
            case "interaction.created" | "interaction.completed":
                interaction = event["interaction"] | {"id": interaction.get("id") or event["interaction"]["id"]}
            case "step.start":
                assert event["index"] == len(steps)
                steps.append(event["step"])
            case "step.delta" if event["delta"]["type"] == "arguments_delta":
                arguments[event["index"]] = arguments.get(event["index"], "") + event["delta"]["arguments"]
            case "step.delta" if event["delta"]["type"] == "text":
                steps[event["index"]].setdefault("content", []).append(event["delta"])
            case "step.delta" if event["delta"]["type"] == "thought_signature":
                steps[event["index"]]["signature"] = event["delta"]["signature"]
    for index, text in arguments.items():
        steps[index]["arguments"] = json.loads(text)
    return interaction | {"steps": steps}
