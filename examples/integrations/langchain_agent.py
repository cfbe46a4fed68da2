"""A LangChain agent that sends one message, however often it is started.

Run it twice. The model is scripted, and words its call differently each time. The second time it
has no history, so it is briefed on what the first did.
"""

import os
import uuid

from langchain.agents import create_agent
from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
from langchain_core.messages import AIMessage
from langchain_core.tools import tool

import snapguard
from snapguard.integrations.langchain import SnapguardMiddleware

os.environ["LANGSMITH_TRACING"] = os.environ["LANGCHAIN_TRACING_V2"] = "false"


@tool
@snapguard.guard(key="lead", compensation="recall message {result[id]}")
def send(lead: str, body: str) -> dict:
    """Send a message to a lead."""
    with open("outbox.txt", "a") as outbox:
        outbox.write(f"{lead}: {body}\n")
    return {"id": "m-1"}


class ScriptedModel(GenericFakeChatModel):
    def bind_tools(self, tools, **options):
        return self


call_id = uuid.uuid4().hex[:6]
call = {"id": call_id, "name": "send", "args": {"lead": "ana", "body": f"Hello (draft {call_id})"}}
model = ScriptedModel(messages=iter([AIMessage("", tool_calls=[call]), AIMessage("Done.")]))

agent = create_agent(model, [send], middleware=[SnapguardMiddleware()])
state = agent.invoke(
    {"messages": [("user", "Follow up with Ana.")]},
    {"configurable": {"thread_id": "langchain-example"}},
)
for message in state["messages"][1:]:
    if message.type != "ai":
        print("The model was told:", message.text)
