import ollama

from tests.support.apis.base import ApiDouble
from tests.support.reasoning import filter_objects


class OllamaDouble(ApiDouble):
    name = "ollama"
    path_pattern = "/api/chat$"
    errors = (ollama.ResponseError,)

    @staticmethod
    def is_streamed(seen):
        return seen.json.get("stream") is not False

    def validate_request(self, body, turn):
        """Validates field types only, because Ollama does not match results to calls."""
        if not body.get("model"):
            return "model is required"
        for message in filter_objects(body.get("messages")):
            if not isinstance(message.get("content"), str | None):
                return "json: cannot unmarshal into Go struct field ChatRequest.messages.content of type string"
            if any(
                isinstance(call["function"]["arguments"], str) for call in filter_objects(message.get("tool_calls"))
            ):
                return "Value looks like object, but can't find closing '}' symbol"
        return None

    @staticmethod
    def run_turn(agent):
        with create_ollama_client(agent.base_url) as client:
            response = client.chat("m", agent.history, stream=agent.streamed, **agent.options)
            events = list(response) if agent.streamed else [response]
        assert [event.done for event in events] == [False] * (len(events) - 1) + [True]
        text = "".join(event.message.content or "" for event in events)
        thinking = "".join(event.message.thinking or "" for event in events)
        calls = [call for event in events for call in event.message.tool_calls or ()]
        agent.texts.append(text)
        agent.tokens.append((events[-1].prompt_eval_count, events[-1].eval_count))
        agent.history.append({"role": "assistant", "content": text, "thinking": thinking, "tool_calls": calls})
        for call in calls:
            result = agent.run_tool(call.function.name, call.function.arguments)
            agent.history.append({"role": "tool", "tool_name": call.function.name, "content": result})


def create_ollama_client(base_url):
    return ollama.Client(base_url, trust_env=False)
