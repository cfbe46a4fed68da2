"""A pydantic-ai agent that sends one message, however often it is started.

Run it twice. The model is scripted, and words its call differently each time. The second time it
has no history, so it is briefed on what the first did.
"""

import asyncio
import uuid

from pydantic_ai import Agent, ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import FunctionModel

import snapguard
from snapguard.integrations.pydantic_ai import SnapguardCapability


def scripted_model(messages, info):
    print("The model was told:", *(part.content for part in messages[-1].parts))
    if not any(isinstance(message, ModelResponse) for message in messages):
        arguments = {"lead": "ana", "body": f"Hello (draft {uuid.uuid4().hex[:6]})"}
        return ModelResponse([ToolCallPart("send", arguments)])
    return ModelResponse([TextPart("Done.")])


agent = Agent(FunctionModel(scripted_model), capabilities=[SnapguardCapability()])


@agent.tool_plain
@snapguard.guard(key="lead", compensation="recall message {result[id]}")
def send(lead: str, body: str) -> dict:
    """Send a message to a lead."""
    with open("outbox.txt", "a") as outbox:
        outbox.write(f"{lead}: {body}\n")
    return {"id": "m-1"}


asyncio.run(agent.run("Follow up with Ana.", conversation_id="pydantic-ai-example"))
