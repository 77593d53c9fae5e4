import openai

from tests.support.apis.base import ApiDouble, check_results_match
from tests.support.reasoning import filter_objects


class ChatDouble(ApiDouble):
    name = "chat"
    path_pattern = "/chat/completions"
    errors = (openai.APIError,)

    def validate_request(self, body, turn):
        messages = filter_objects(body.get("messages"))
        calls = [call["id"] for message in messages for call in message.get("tool_calls") or ()]
        return check_results_match(
            calls, [message["tool_call_id"] for message in messages if message["role"] == "tool"]
        )

    @staticmethod
    def run_turn(agent):
        with create_openai_client(agent.base_url) as client:
            request = {"model": "m", "messages": agent.history, **agent.options}
            if agent.streamed:
                with client.chat.completions.stream(**request) as stream:
                    response = stream.get_final_completion()
            else:
                response = client.chat.completions.create(**request)
        message = response.choices[0].message
        agent.texts.append(message.content)
        agent.tokens.append((response.usage.prompt_tokens, response.usage.completion_tokens))
        agent.history.append(message.model_dump(exclude_none=True))
        for call in message.tool_calls or ():
            result = agent.run_tool(call.function.name, call.function.arguments)
            agent.history.append({"role": "tool", "tool_call_id": call.id, "content": result})


def create_openai_client(base_url):
    return openai.OpenAI(base_url=f"{base_url}/v1", api_key="unused", max_retries=0)
