"""An OpenAI Agents agent that sends one message, however often it is started.

Run it twice. The model is scripted, and words its call differently each time. The second time it
has no history, so it is briefed on what the first did.
"""

import asyncio
import uuid

from agents import Agent, Runner, function_tool, set_tracing_disabled
from agents.testing import ScriptedModel, assistant_message, function_call

import snapguard
from snapguard.integrations.openai_agents import guard_agent

set_tracing_disabled(True)


@function_tool
@snapguard.guard(key="lead", compensation="recall message {result[id]}")
def send(lead: str, body: str) -> dict:
    """Send a message to a lead."""
    with open("outbox.txt", "a") as outbox:
        outbox.write(f"{lead}: {body}\n")
    return {"id": "m-1"}


call_id = uuid.uuid4().hex[:6]
call = function_call("send", {"lead": "ana", "body": f"Hello (draft {call_id})"}, call_id=call_id)
model = ScriptedModel([[call], [assistant_message("Done.")]])

agent = guard_agent(Agent("Outreach", model=model, tools=[send]))
context = {"conversation_id": "openai-agents-example"}
asyncio.run(Runner.run(agent, "Follow up with Ana.", context=context))
for item in model.last_call.input[1:]:
    if told := item.get("content") or item.get("output"):
        print("The model was told:", told)
