import openai

from tests.support.apis.base import ApiDouble, check_results_match, get_call_ids
from tests.support.apis.chat import create_openai_client
from tests.support.reasoning import ResponsesReasoning, filter_objects


class ResponsesDouble(ApiDouble):
    name = "responses"
    path_pattern = "/responses"
    errors = (openai.APIError,)

    def __init__(self):
        self._pending_calls = {}  # The call ids without results, by stored response or conversation id.
        self._reasoning = ResponsesReasoning()

    def validate_request(self, body, turn):
        items = [item for item in filter_objects(body.get("input")) if "call_id" in item]
        calls = [item["call_id"] for item in items if item["type"].endswith("_call")]
        results = [item["call_id"] for item in items if item["type"].endswith("_output")]
        for name in (body.get("previous_response_id"), body.get("conversation")):
            calls += self._pending_calls.get(name, [])
        for name in filter(None, (f"resp_{turn.id}", body.get("conversation"))):
            self._pending_calls[name] = get_call_ids(turn)
        return check_results_match(calls, results) or self._reasoning.validate_request(body, turn)

    @staticmethod
    def run_turn(agent):
        with create_openai_client(agent.base_url) as client:
            request = {"model": "m", "input": agent.history, **agent.options}
            if agent.streamed:
                with client.responses.stream(**request) as stream:
                    response = stream.get_final_response()
            else:
                response = client.responses.create(**request)
        agent.texts.append(response.output_text)
        agent.tokens.append((response.usage.input_tokens, response.usage.output_tokens))
        if agent.options.get("store"):
            agent.options = agent.options | {"previous_response_id": response.id}
            agent.history = []
        elif agent.options.get("conversation"):
            agent.history = []
        else:
            agent.history += [item.model_dump(exclude_none=True, warnings=False) for item in response.output]
        for call in (item for item in response.output if item.type == "function_call"):
            result = agent.run_tool(call.name, call.arguments)
            agent.history.append({"type": "function_call_output", "call_id": call.call_id, "output": result})
