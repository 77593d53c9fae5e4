from google import genai

from tests.support.apis.base import ApiDouble, check_results_match
from tests.support.reasoning import GeminiSignatures, filter_objects


class GeminiDouble(ApiDouble):
    name = "gemini"
    path_pattern = "enerateContent"
    errors = (genai.errors.APIError,)

    def __init__(self):
        self._signatures = GeminiSignatures()

    @staticmethod
    def is_streamed(seen):
        return ":streamGenerateContent" in seen.path

    def validate_request(self, body, turn):
        parts = [part for content in filter_objects(body.get("contents")) for part in content["parts"]]
        calls = [part["functionCall"]["name"] for part in parts if "functionCall" in part]
        results = [part["functionResponse"]["name"] for part in parts if "functionResponse" in part]
        return check_results_match(calls, results) or self._signatures.validate_request(body, turn)

    @staticmethod
    def build_user_message(prompt):
        return {"role": "user", "parts": [{"text": prompt}]}

    @staticmethod
    def run_turn(agent):
        with create_gemini_client(agent.base_url) as client:
            request = {"model": "m", "contents": agent.history, "config": agent.options}
            models = client.models
            chunks = (
                list(models.generate_content_stream(**request))
                if agent.streamed
                else [models.generate_content(**request)]
            )
        parts = [part for chunk in chunks for part in chunk.candidates[0].content.parts]
        agent.texts.append("".join(part.text or "" for part in parts if not part.thought))
        agent.tokens.append(
            (chunks[-1].usage_metadata.prompt_token_count, chunks[-1].usage_metadata.candidates_token_count)
        )
        agent.history.append({"role": "model", "parts": parts})
        results = [
            {"function_response": {"name": call.name, "response": {"output": agent.run_tool(call.name, call.args)}}}
            for call in filter(None, (part.function_call for part in parts))
        ]
        agent.history += [{"role": "user", "parts": results}] if results else []


def create_gemini_client(base_url, **http_options):
    return genai.Client(api_key="unused", vertexai=False, http_options={"base_url": base_url, **http_options})
