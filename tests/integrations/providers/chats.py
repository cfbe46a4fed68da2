"""A conversation in each framework, through a real client. Every turn has a new agent.

`say` runs a turn and stores the history as a program would. `forget` loses it.
"""

import asyncio

from tests.integrations.providers.standin import CLAUDE, GPT

KEY = "made-up"
BETAS = ["compact-2026-01-12"]


class Chat:
    def __init__(self, url, api, tools):
        self.url, self.api, self.tools = url, api, tools
        self.forget()

    def say(self, text="Go on.", **setup):
        asyncio.run(self.asay(text, **setup))

    def openai_client(self):
        from openai import AsyncOpenAI

        return AsyncOpenAI(base_url=self.url, api_key=KEY, max_retries=0)


class LangChain(Chat):
    def forget(self):
        from langgraph.checkpoint.memory import InMemorySaver

        self.saver = InMemorySaver()

    def say(self, text="Go on.", **setup):
        from langchain.agents import create_agent
        from langchain.agents.middleware import wrap_model_call

        from snapguard.integrations.langchain import SnapguardMiddleware

        @wrap_model_call
        def strict(request, handler):
            return handler(request.override(model_settings={"strict": self.api != "messages"}))

        client = {"base_url": self.url, "api_key": KEY, "max_retries": 0}
        if self.api == "messages":
            from langchain_anthropic import ChatAnthropic

            model = ChatAnthropic(model=CLAUDE, max_tokens=1000, betas=BETAS, **client)
        else:
            from langchain_openai import ChatOpenAI

            model = ChatOpenAI(model=GPT, use_responses_api=self.api == "responses", **client)
        middleware = [strict, SnapguardMiddleware(**setup)]
        agent = create_agent(
            model,
            self.tools,
            system_prompt="Be brief.",
            middleware=middleware,
            checkpointer=self.saver,
        )
        agent.invoke({"messages": [("user", text)]}, {"configurable": {"thread_id": "chat"}})


class PydanticAI(Chat):
    def forget(self):
        self.stored = "[]"

    def model(self):
        if self.api == "messages":
            from anthropic import AsyncAnthropic
            from pydantic_ai.models.anthropic import AnthropicModel
            from pydantic_ai.providers.anthropic import AnthropicProvider

            client = AsyncAnthropic(base_url=self.url, api_key=KEY, max_retries=0, timeout=60)
            provider = AnthropicProvider(anthropic_client=client)
            return AnthropicModel(CLAUDE, provider=provider, settings={"max_tokens": 1000})
        from pydantic_ai.models.openai import OpenAIResponsesModel
        from pydantic_ai.providers.openai import OpenAIProvider

        return OpenAIResponsesModel(
            GPT, provider=OpenAIProvider(openai_client=self.openai_client())
        )

    async def asay(self, text, **setup):
        from dataclasses import replace

        from pydantic_ai import Agent, ModelMessagesTypeAdapter
        from pydantic_ai.capabilities import PrepareTools

        from snapguard.integrations.pydantic_ai import SnapguardCapability

        async def strict(ctx, tools):
            return [replace(tool, strict=self.api != "messages") for tool in tools]

        capabilities = [PrepareTools(strict), SnapguardCapability(**setup)]
        model = self.model()
        agent = Agent(model, instructions="Be brief.", tools=self.tools, capabilities=capabilities)
        history = ModelMessagesTypeAdapter.validate_json(self.stored)
        async with model.client:
            result = await agent.run(text, message_history=history, conversation_id="chat")
        self.stored = result.all_messages_json()


class OpenAIAgents(Chat):
    """With the Responses API it keeps a session, and with Chat Completions an input list."""

    def forget(self):
        from agents import SQLiteSession

        self.session = SQLiteSession("chat") if self.api == "responses" else None
        self.items = []

    async def asay(self, text, **options):
        import agents

        from snapguard.integrations.openai_agents import guard_agent

        kind = agents.OpenAIResponsesModel if self.session else agents.OpenAIChatCompletionsModel
        async with self.openai_client() as client:
            model, tools = kind(GPT, client), list(map(agents.function_tool, self.tools))
            agent = agents.Agent(
                "agent", instructions="Be brief.", model=model, tools=tools, **options
            )
            result = await agents.Runner.run(
                guard_agent(agent),
                [*self.items, {"role": "user", "content": text}],
                context={"conversation_id": "chat"},
                session=self.session,
                max_turns=50,
            )
        self.items = [] if self.session else result.to_input_list()
