"""Adapters for the Python frameworks. Each takes a tool, and returns a function that runs one user turn."""

import agents
import langchain.agents
import langchain_openai
import openai
import pydantic_ai
from pydantic_ai.models.anthropic import AnthropicModel
from pydantic_ai.models.google import GoogleModel
from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel
from pydantic_ai.providers.anthropic import AnthropicProvider
from pydantic_ai.providers.google import GoogleProvider
from pydantic_ai.providers.openai import OpenAIProvider

MODEL, KEY = "demo", "dummy-key-0123456789abcdef"


def create_openai_agents_model(url, api):
    model_class = agents.OpenAIChatCompletionsModel if api == "chat" else agents.OpenAIResponsesModel
    return model_class(MODEL, openai.AsyncOpenAI(base_url=url, api_key=KEY))


def create_openai_agents_client(url, api, streamed, tool):
    agent = agents.Agent("reader", model=create_openai_agents_model(url, api), tools=[agents.function_tool(tool)])
    history = []

    async def send_prompt(prompt):
        items = [*history, {"role": "user", "content": prompt}]
        if streamed:
            result = agents.Runner.run_streamed(agent, items)
            async for _ in result.stream_events():
                pass
        else:
            result = await agents.Runner.run(agent, items)
        history[:] = result.to_input_list()
        return result.final_output

    return send_prompt


def create_pydantic_ai_model(url, api):
    model, provider = {
        "chat": (OpenAIChatModel, OpenAIProvider),
        "responses": (OpenAIResponsesModel, OpenAIProvider),
        "anthropic": (AnthropicModel, AnthropicProvider),
        "gemini": (GoogleModel, GoogleProvider),
    }[api]
    return model(MODEL, provider=provider(base_url=url, api_key=KEY))


async def consume_events(context, events):
    async for _ in events:
        pass


def create_pydantic_ai_client(url, api, streamed, tool):
    agent = pydantic_ai.Agent(create_pydantic_ai_model(url, api), tools=[tool])
    history = []

    async def send_prompt(prompt):
        result = await agent.run(
            prompt, message_history=history, event_stream_handler=consume_events if streamed else None
        )
        history[:] = result.all_messages()
        return result.output

    return send_prompt


def create_langchain_model(url, api, streamed):
    options = {"streaming": streamed, "use_responses_api": api == "responses"}
    return langchain_openai.ChatOpenAI(model=MODEL, base_url=url, api_key=KEY, **options)


def create_langchain_client(url, api, streamed, tool):
    agent = langchain.agents.create_agent(create_langchain_model(url, api, streamed), [tool])
    history = []

    async def send_prompt(prompt):
        history[:] = (await agent.ainvoke({"messages": [*history, ("user", prompt)]}))["messages"]
        return history[-1].text

    return send_prompt


FRAMEWORKS = {
    "openai-agents": create_openai_agents_client,
    "pydantic-ai": create_pydantic_ai_client,
    "langchain-openai": create_langchain_client,
}


async def run_conversation(client, url, api, streamed, prompts):
    """Runs `prompts`, and returns the tool's path arguments, each turn's final text, and any error."""
    outcome = {"ran": [], "texts": [], "error": None}

    def read_file(path: str) -> str:
        """Read a file."""
        outcome["ran"].append(path)
        return f"contents of {path}"

    send_prompt = FRAMEWORKS[client](url, api, streamed, read_file)
    try:
        for prompt in prompts:
            outcome["texts"].append(await send_prompt(prompt))
    except Exception as error:  # noqa: BLE001 (the tests check its class)
        outcome["error"] = {"name": type(error).__name__, "message": str(error)}
    return outcome
