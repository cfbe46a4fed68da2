"""One table of what becomes of a call, which every driver must follow."""

import pytest

from tests.drivers import DRIVERS, RECEIPT, Mcp, Proxy

# What an identical second call does.
SAME_KEY = "runs under the same idempotency key"
NEW_KEY = "runs under a new idempotency key"
REUSED = "is given the recorded result"
ALREADY_DONE = "is refused as done"
REFUSED = "is refused until the step is settled"
STOPPED_ONCE = "is stopped once, and then runs under the same idempotency key"

# An operator's word on a step that is dirty.
APPLIED, NO_RESULT, NOT_APPLIED = "settled applied", "settled with no result", "settled not applied"
SETTLING = {APPLIED: (True, RECEIPT), NO_RESULT: (True,), NOT_APPLIED: (False,)}
NO_EFFECT = ("never starts", "pauses")

# fmt: off
TABLE = [
    # The policy      The first body                    Its step       An identical call
    ("listed",        "returns",                        "done",        REUSED),
    ("listed",        "error",                          "dirty",       REFUSED),
    ("listed",        "TimeoutError",                   "dirty",       REFUSED),
    ("listed",        "ConnectionResetError",           "dirty",       REFUSED),
    ("listed",        "OrderCancelled",                 "dirty",       REFUSED),
    ("listed",        "a test fails",                   "dirty",       REFUSED),
    ("listed",        "interrupted",                    "dirty",       REFUSED),
    ("listed",        "killed",                         "dirty",       REFUSED),
    ("listed",        "never starts",                   "not_applied", SAME_KEY),
    ("listed",        "pauses",                         "not_applied", SAME_KEY),
    ("listed",        "late success",                   "done",        REUSED),
    ("listed",        APPLIED,                          "done",        REUSED),
    ("listed",        NO_RESULT,                        "done",        ALREADY_DONE),
    ("listed",        NOT_APPLIED,                      "not_applied", SAME_KEY),

    ("idempotent",    "returns",                        "done",        REUSED),
    ("idempotent",    "error",                          "dirty",       SAME_KEY),
    ("idempotent",    "killed",                         "dirty",       SAME_KEY),

    ("repeat_run",    "returns",                        "done",        NEW_KEY),
    ("repeat_run",    "error",                          "dirty",       REFUSED),

    ("repeat_refuse", "returns",                        "done",        ALREADY_DONE),

    ("target",        "returns",                        "done",        REUSED),
    ("target",        "error",                          "dirty",       REFUSED),
    ("target",        "never starts",                   "not_applied", SAME_KEY),
    ("target",        NOT_APPLIED,                      "not_applied", SAME_KEY),

    # An error is a finished call, unless its class name, its causes or the first 200 characters of
    # its text show a timeout, a lost connection or a class with "Cancel" in its name.
    ("unlisted",      "returns",                        "done",        NEW_KEY),
    ("unlisted",      "error",                          "done",        NEW_KEY),
    ("unlisted",      "TimeoutError",                   "dirty",       STOPPED_ONCE),
    ("unlisted",      "ReadTimeout",                    "dirty",       STOPPED_ONCE),
    ("unlisted",      "ConnectionResetError",           "dirty",       STOPPED_ONCE),
    ("unlisted",      "BrokenPipeError",                "dirty",       STOPPED_ONCE),
    ("unlisted",      "OrderCancelled",                 "dirty",       STOPPED_ONCE),
    ("unlisted",      "caused by a timeout",            "dirty",       STOPPED_ONCE),
    ("unlisted",      "caused by a reset",              "dirty",       STOPPED_ONCE),
    ("unlisted",      "says connection closed",         "dirty",       STOPPED_ONCE),
    ("unlisted",      "says timed out",                 "dirty",       STOPPED_ONCE),
    ("unlisted",      "says timed out the other way",   "dirty",       STOPPED_ONCE),
    ("unlisted",      "says timed out far down",        "done",        NEW_KEY),
    # A shell command's own output is never read for that, so that a failing test stays repeatable.
    ("unlisted",      "a test fails",                   "done",        NEW_KEY),
    ("unlisted",      "the shell times out",            "dirty",       STOPPED_ONCE),
    ("unlisted",      "interrupted",                    "dirty",       STOPPED_ONCE),
    ("unlisted",      "killed",                         "dirty",       STOPPED_ONCE),
    ("unlisted",      "never starts",                   "not_applied", SAME_KEY),
    ("unlisted",      "pauses",                         "not_applied", SAME_KEY),
    ("unlisted",      APPLIED,                          "done",        NEW_KEY),
    ("unlisted",      NOT_APPLIED,                      "not_applied", SAME_KEY),
]
# fmt: on

# The policies and endings that only some drivers can express. All the others are for every driver.
FRAMEWORKS = {"langchain", "pydantic_ai", "openai_agents"}
ONLY = {
    # A decorator and a command line are their own listing.
    "unlisted": {"hook", "mcp", *FRAMEWORKS},
    # A cause does not cross a wire.
    "caused by a timeout": FRAMEWORKS,
    "caused by a reset": FRAMEWORKS,
    # These have a second way to report an error: an `isError` response, and a JSON-RPC error.
    "says timed out the other way": {"hook", "mcp"},
    "a test fails": {"exec", "hook"},
    "the shell times out": {"hook"},
    # A safe error, a missing program, a denial and an unknown method. A framework makes no step
    # for a call that it declines.
    "never starts": {"guard", "exec", "hook", "mcp"},
    # The others have no signal with which a body asks for input.
    "pauses": {"mcp", "langchain", "pydantic_ai"},
    # A timeout ends a coroutine or a command.
    "late success": {"guard", "hook", "mcp", *FRAMEWORKS},
}
# The frameworks are one driver, and an agent run is slow. LangChain takes every row, and the other
# two take those in which a framework's own wrapping of a tool has a part.
IN_EVERY_FRAMEWORK = {
    "listed": {"returns", "error", "interrupted", "killed", "pauses", "late success"},
    "unlisted": {"error", "TimeoutError", "ConnectionResetError", "caused by a timeout"},
}
# A command has no result, so `exec` answers with exit 0 in both cases.
LOOKS_LIKE = {("exec", ALREADY_DONE): REUSED}

CASES = [
    pytest.param(name, policy, ending, status, second, id=f"{name}-{policy}-{ending}")
    for name in DRIVERS
    for policy, ending, status, second in TABLE
    if name in ONLY.get(policy, DRIVERS) and name in ONLY.get(ending, DRIVERS)
    if name not in FRAMEWORKS - {"langchain"} or ending in IN_EVERY_FRAMEWORK.get(policy, ())
]


@pytest.fixture(scope="module")
def proxy(tmp_path_factory):
    proxy = Proxy(tmp_path_factory.mktemp("proxy"))
    yield proxy
    proxy.stop()


@pytest.fixture
def driver(name, policy, proxy, monkeypatch):
    monkeypatch.delenv("CLAUDE_PROJECT_DIR", raising=False)
    if name == "mcp":
        monkeypatch.chdir(proxy.folder)
        monkeypatch.setenv("SNAPGUARD_STORE", str(proxy.folder / "store"))
    driver = Mcp(policy, proxy) if name == "mcp" else DRIVERS[name](policy)
    with driver.run:
        yield driver


def call_again(driver, key):
    """What an identical call does, going by the effects and by what its caller is told."""
    before = driver.effects()
    told = driver.call("returns")
    if driver.effects() != before:
        assert driver.effects() == before + 1 and RECEIPT in told
        return SAME_KEY if driver.steps()[-1].idempotency_key == key else NEW_KEY
    if RECEIPT in told:
        return REUSED
    if "AlreadyDone" in told:
        return ALREADY_DONE
    return REFUSED if "may or may not have happened" in told else f"is told {told!r}"


@pytest.mark.parametrize(("name", "policy", "ending", "status", "second"), CASES)
def test_every_driver_follows_the_table(driver, name, policy, ending, status, second):
    if ending in SETTLING:
        driver.call("interrupted" if policy == "unlisted" else "error")
        driver.run.resolve(driver.steps()[0].number, *SETTLING[ending])
    else:
        driver.call(ending)
    (first,) = driver.steps()
    assert driver.effects() == (ending not in NO_EFFECT)

    seen = call_again(driver, first.idempotency_key)
    if seen == REFUSED and (third := call_again(driver, first.idempotency_key)) != REFUSED:
        seen = STOPPED_ONCE if third == SAME_KEY else f"is stopped once, and then {third}"
    expected = status, LOOKS_LIKE.get((name, second), second)
    assert (first.status, seen) == expected, f"It is {first.status}, and the same call {seen}."
