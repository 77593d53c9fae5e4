import anthropic

from tests.support.apis.base import ApiDouble, check_results_match, get_call_ids
from tests.support.reasoning import AnthropicThinking, filter_objects


class AnthropicDouble(ApiDouble):
    name = "anthropic"
    path_pattern = "/messages"
    errors = (anthropic.APIError,)
    model = "m"

    def __init__(self):
        self._pending_calls = {}  # The call ids without results, by message id.
        self._continued = set()
        self._thinking = AnthropicThinking()

    def validate_request(self, body, turn):
        blocks = [
            block for message in filter_objects(body.get("messages")) for block in filter_objects(message["content"])
        ]
        calls = [block["id"] for block in blocks if block["type"] == "tool_use"]
        results = [block["tool_use_id"] for block in blocks if block["type"] == "tool_result"]
        if previous := (body.get("thread") or {}).get("previous_message_id"):
            if previous in self._continued:
                return "thread_already_continued"
            self._continued.add(previous)
            calls += self._pending_calls.get(previous, [])
        self._pending_calls[f"msg_{turn.id}"] = get_call_ids(turn)
        self._continued.discard(f"msg_{turn.id}")
        return check_results_match(calls, results) or self._thinking.validate_request(body, turn)

    @staticmethod
    def create_client(url):
        return anthropic.Anthropic(base_url=url, api_key="unused", max_retries=0)

    @classmethod
    def run_turn(cls, agent):
        with cls.create_client(agent.base_url) as client:
            request = {"model": cls.model, "max_tokens": 99, "messages": agent.history, **agent.options}
            if agent.streamed:
                with client.messages.stream(**request) as stream:
                    response = stream.get_final_message()
            else:
                response = client.messages.create(**request)
        agent.texts.append("".join(block.text for block in response.content if block.type == "text"))
        agent.tokens.append((response.usage.input_tokens, response.usage.output_tokens))
        agent.history.append(
            {"role": "assistant", "content": [block.model_dump(exclude_none=True) for block in response.content]}
        )
        results = [
            {"type": "tool_result", "tool_use_id": block.id, "content": agent.run_tool(block.name, block.input)}
            for block in response.content
            if block.type == "tool_use"
        ]
        agent.history += [{"role": "user", "content": results}] if results else []
