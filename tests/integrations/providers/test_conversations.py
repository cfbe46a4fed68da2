"""What a provider is sent, by each framework through the provider's own client."""

import pytest

import snapguard
from tests.integrations.providers import chats
from tests.integrations.providers.standin import CLAUDE, COMPACT, Provider
from tests.integrations.scripted.mail import SEND, effect, policy
from tests.integrations.scripted.play import framework
from tests.support import KILLED, effects, python, script

pytestmark = pytest.mark.slow

GOAL = "Win the quarter"
ROUTES = {
    "langchain-messages": (chats.LangChain, "langchain_anthropic"),
    "langchain-responses": (chats.LangChain, "langchain_openai"),
    "pydantic_ai-messages": (chats.PydanticAI, "anthropic"),
    "pydantic_ai-responses": (chats.PydanticAI, "openai"),
    "openai_agents-responses": (chats.OpenAIAgents, "openai"),
    "openai_agents-completions": (chats.OpenAIAgents, "openai"),
}


def send(lead: str) -> dict:
    """Send a message."""
    effect(lead)
    return {"id": f"m-{lead}"}


def to(lead):
    return "send", {"lead": lead}


def give_a_goal():
    with snapguard.run("chat", memory=snapguard.Memory(goal=GOAL)) as run:
        run.ledger.add(["cy"])


def block_cy():
    with snapguard.connect().operate("chat") as operator:
        operator.ledger.block("cy", "Asked us to stop.")


@pytest.fixture
def provider():
    with Provider() as server:
        yield server
        server.shutdown()


@pytest.fixture(params=ROUTES)
def chat(request, provider):
    name, api = request.param.split("-")
    kind, client = ROUTES[request.param]
    framework(name)
    pytest.importorskip(client, reason="needs the dev extra")
    policy(SEND)
    return kind(provider.url, api, [send])


def test_every_request_of_a_long_conversation_is_a_prefix_of_the_next(chat, provider):
    give_a_goal()
    save = "snapguard_update_memory", {"plan": None, "cursors": [{"name": "row", "value": 4}]}
    provider.turns = [*(to(f"a{n}") for n in range(17)), [to("b"), to("c")], save]
    chat.say()
    provider.turns = [to("a0"), block_cy, *(to(f"d{n}") for n in range(18))]
    chat.say()
    assert (len(provider.requests), len(effects())) == (40, 37)
    assert provider.only_grew()
    whole, news = provider.briefings()
    assert provider.briefings(0) == [whole] and GOAL in whole
    assert "Asked us to stop." in news and GOAL not in news and "step " not in news
    assert snapguard.inspect("chat").memory.cursors == {"row": 4}


def test_a_restart_with_no_history_is_briefed_though_the_first_start_was_not(chat, provider):
    provider.turns = [to("ana")]
    chat.say()
    assert provider.briefings() == []
    chat.forget()
    chat.say()
    (briefing,) = provider.briefings()
    assert "recall m-ana" in briefing


@pytest.mark.parametrize("had_one", [False, True])
def test_a_compacted_conversation_is_briefed_again(chat, provider, had_one):
    if had_one:
        give_a_goal()
    if chat.api == "completions":  # only the program can compact
        provider.turns = [to("ana"), to("bo")]
        chat.say()
        chat.items = chat.items[-3:]
    else:
        provider.turns = [to("ana"), COMPACT, to("bo"), to("di")]
    chat.say()
    (briefing,) = (text for text in provider.briefings() if "recall m-ana" in text)
    assert (GOAL in briefing, provider.refusals) == (had_one, [])


def test_after_a_crash_and_then_a_verdict_the_model_gets_only_the_news(chat, provider):
    give_a_goal()
    provider.turns = [to("ana")]
    chat.say()
    killed = script("""
        with snapguard.run("chat"):
            guard(lambda lead: die(), name="send", key="lead")("bo")
    """)
    assert python(killed).returncode == KILLED
    provider.turns = [to("di")]
    chat.say()
    with snapguard.connect().operate("chat") as operator:
        operator.resolve(2, applied=False)
    chat.say()
    _, crash, verdict = provider.briefings()
    assert "Dirty steps" in crash and 'step 2 "send", arguments {"lead": "bo"}' in crash
    assert "not_applied: step 2" in verdict and "Dirty steps" not in verdict
    assert not any(old in crash + verdict for old in (GOAL, "step 1", "step 3"))
    assert provider.only_grew()


def test_a_stored_prompt_keeps_its_own_tools(provider):
    framework("openai_agents")
    chats.OpenAIAgents(provider.url, "responses", []).say(prompt={"id": "pmpt_1"})
    chats.OpenAIAgents(provider.url, "responses", [send]).say(prompt={"id": "pmpt_1"})
    assert [len(request[0]["tools"]) for request in provider.requests] == [0, 4]


def test_the_stand_in_refuses_a_changed_prefix_and_a_message_before_a_result(provider):
    anthropic = pytest.importorskip("anthropic", reason="needs the dev extra")
    client = anthropic.Anthropic(base_url=provider.url, api_key=chats.KEY)

    def ask(system, *messages):
        return client.messages.create(model=CLAUDE, max_tokens=9, system=system, messages=messages)

    provider.turns = [to("ana")]
    user = {"role": "user", "content": "Go on."}
    asked = {"role": "assistant", "content": ask("One.", user).content}
    result = {"type": "tool_result", "tool_use_id": asked["content"][-1].id, "content": "Sent."}
    answer = {"role": "user", "content": [result]}
    ask("One.", user, asked, answer, user)
    with pytest.raises(anthropic.BadRequestError, match="prefix"):
        ask("Two.", user, asked, answer)
    with pytest.raises(anthropic.BadRequestError, match="directly after"):
        ask("One.", user, asked, user, answer)
