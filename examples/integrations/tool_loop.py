"""A tool loop with no framework. It sends one message, however often it is started.

Run it twice. The model is scripted, and words its call differently each time.
"""

import json
import uuid

import snapguard

# A model can act on these. Any other snapguard error, such as a store that is down, ends the loop.
FOR_THE_MODEL = (
    snapguard.DirtyStep,
    snapguard.AlreadyDone,
    snapguard.OutOfOrder,
    snapguard.UnknownTarget,
    snapguard.TargetBlocked,
    snapguard.ToolTimeout,
)


# With "refuse", a repeat raises, so the model hears of it.
@snapguard.guard(key="lead", repeat="refuse", compensation="recall message {result[id]}")
def send(lead: str, body: str) -> dict:
    with open("outbox.txt", "a") as outbox:
        outbox.write(f"{lead}: {body}\n")
    return {"id": "m-1"}


TOOLS = {"send": send}


def ask_model(messages: list[dict]) -> dict | None:
    """Stands in for a model's API: the next tool call, or None when it has finished."""
    if messages[-1]["role"] == "tool":
        return None
    body = f"Hello (draft {uuid.uuid4().hex[:6]})"
    return {"name": "send", "arguments": {"lead": "ana", "body": body}}


def answer(call: dict) -> str:
    try:
        return json.dumps(TOOLS[call["name"]](**call["arguments"]))
    except FOR_THE_MODEL as refusal:
        return str(refusal)
    except snapguard.SnapguardError:
        raise
    except Exception as error:
        return f"The call failed: {error!r}"


with snapguard.run("tool-loop-example", memory=snapguard.Memory(goal="Follow up with Ana")) as run:
    # Brief a model that has no history: here, and again whenever you cut the history. In the system
    # prompt, a briefing that changes would void the provider's cache and thinking blocks.
    messages = [{"role": "user", "content": f"Carry on.\n\n{run.briefing()}"}]
    while call := ask_model(messages):
        messages += [{"role": "assistant", "call": call}, {"role": "tool", "content": answer(call)}]
        print("The model was told:", messages[-1]["content"])
