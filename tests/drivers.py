"""Each driver behind one interface: make a call, and have its body end in a given way.

`call(ending)` returns what the caller was told. A body notes its effect in a file before it ends.
"""

import asyncio
import errno
import functools
import itertools
import json
import multiprocessing
import os
import signal
import sys
import threading
from pathlib import Path
from types import SimpleNamespace

import pytest
from click.testing import CliRunner

import snapguard
from snapguard._cli import cli
from tests.integrations.hooks import test_hook as claude
from tests.integrations.scripted.mail import effect, eventually
from tests.integrations.scripted.play import Script, framework, give_up_on
from tests.support import KILLED, effects

RUN = "chat"
RECEIPT = "receipt-17"
POLICIES = {
    "listed": {},
    "idempotent": {"idempotent": True},
    "repeat_run": {"repeat": "run"},
    "repeat_refuse": {"repeat": "refuse"},
    "target": {"target": "to"},
    "unlisted": None,
}


class OrderCancelled(Exception):
    pass


class ReadTimeout(Exception):
    """As in HTTP clients, it is no `TimeoutError`."""


def caused_by(cause):
    error = RuntimeError("the mail was not accepted")
    error.__cause__ = cause
    return error


# Each shows its nature in one way only. Over a wire, an error is its class name and its text.
ERRORS = {
    "error": lambda: ValueError("no such mailbox"),
    "TimeoutError": lambda: TimeoutError("no answer"),
    "ReadTimeout": lambda: ReadTimeout("no answer"),
    "ConnectionResetError": lambda: ConnectionResetError(errno.ECONNRESET, "no answer"),
    "BrokenPipeError": lambda: BrokenPipeError(errno.EPIPE, "no answer"),
    "OrderCancelled": lambda: OrderCancelled("order 7"),
    "caused by a timeout": lambda: caused_by(TimeoutError("no answer")),
    "caused by a reset": lambda: caused_by(ConnectionResetError(errno.ECONNRESET, "no answer")),
    "says timed out": lambda: RuntimeError("the request timed out"),
    "says connection closed": lambda: RuntimeError("connection closed"),
    "says timed out far down": lambda: RuntimeError("no such mailbox. " * 20 + "It timed out."),
}
TEST_OUTPUT = "FAILED test_send: TimeoutError: the request timed out, connection closed"


def text_of(ending):
    error = ERRORS[ending]()
    return f"{type(error).__name__}: {error}"


def forked(work):
    """A real process that need not import a framework again."""
    process = multiprocessing.get_context("fork").Process(target=work, daemon=True)
    process.start()
    return process


def exit_code_of(work):
    (process := forked(work)).join()
    return process.exitcode


def write_policy(tables):
    lines = []
    for name, options in tables.items():
        if options is not None:
            lines += [f'[tools."{name}"]', *(f"{k} = {json.dumps(v)}" for k, v in options.items())]
    Path("snapguard.toml").write_text("\n".join(lines))


class Driver:
    """One case's tool. Its name is its own, so that cases can share a run."""

    serial = itertools.count()

    def __init__(self, policy):
        self.options = POLICIES[policy]
        self.tool = f"{policy}_{next(self.serial)}"
        self.arguments = {"to": self.tool}
        self.run = snapguard.connect().operate(RUN, create=True)
        if policy == "target":
            self.run.ledger.add([self.tool])

    def effects(self):
        return effects().count(self.arguments["to"])

    def steps(self):
        return [step for step in self.run.steps() if step.tool == self.tool]

    def wait_until(self, status):
        eventually(lambda: self.steps()[0].status == status)


class InProcess(Driver):
    """A driver whose tool is a Python function. `invoke` makes one call of that."""

    def call(self, ending):
        self.ending = ending
        if ending == "killed":
            assert exit_code_of(self.invoke) == KILLED
        elif ending == "interrupted":
            self.interrupt()
        elif ending == "late success":
            self.succeed_late()
        else:
            return self.invoke()
        return None

    def blocking(self, to: str) -> str:
        """Send a message."""
        self.before_the_effect()
        effect(to)
        if self.ending == "killed":
            os.kill(os.getpid(), signal.SIGKILL)
        if self.ending in ERRORS:
            raise ERRORS[self.ending]()
        return RECEIPT

    async def awaited(self, to: str) -> str:
        """Send a message."""
        if self.ending == "interrupted":
            effect(to)
            self.started.set()
            await asyncio.Event().wait()
        return self.blocking(to)

    def before_the_effect(self):
        if self.ending == "late success":
            assert self.released.wait(60)
        elif self.ending == "never starts":
            raise ConnectionRefusedError

    def interrupt(self):
        self.started = threading.Event()
        with pytest.raises(TimeoutError):
            asyncio.run(give_up_on(self.ainvoke(self.awaited), self.started))

    def succeed_late(self):
        def release():
            status = self.steps()[0].status
            self.released.set()
            assert status == "dirty"
            self.wait_until("done")

        self.released = threading.Event()
        self.options = self.options | {"timeout": 0.01}
        self.invoke(then=release)
        eventually(lambda: self.run.status != "running")


class Decorator(InProcess):
    @functools.cached_property
    def guard(self):
        return snapguard.guard(name=self.tool, safe_errors=ConnectionRefusedError, **self.options)

    @functools.cached_property
    def send(self):
        return self.guard(self.blocking)

    def invoke(self, then=lambda: None):
        with snapguard.run(RUN):
            try:
                return self.send(**self.arguments)
            except Exception as error:
                return repr(error)
            finally:
                then()

    def before_the_effect(self):
        super().before_the_effect()
        if self.ending == "interrupted":
            effect(self.tool)
            signal.raise_signal(signal.SIGINT)

    def interrupt(self):
        def press_ctrl_c():
            signal.signal(signal.SIGINT, signal.default_int_handler)
            with pytest.raises(KeyboardInterrupt):
                self.invoke()

        assert exit_code_of(press_ctrl_c) == 0


class Framework(InProcess):
    """Each call is a new agent run in one conversation, under the framework's scripted model."""

    def __init__(self, policy):
        self.fw = framework(self.package)
        super().__init__(policy)

    def prepared(self, method, *turns):
        write_policy({self.tool: self.options})

        def blocking(to: str) -> str:
            """Send a message."""
            return method(to)

        async def awaited(to: str) -> str:
            """Send a message."""
            return await method(to)

        function = awaited if method == self.awaited else blocking
        function.__name__ = self.tool
        return Script((self.tool, self.arguments), *turns), [function]

    async def ainvoke(self, method, *turns):
        script, tools = self.prepared(method, *turns)
        await self.fw.aplay(script, tools, model_tools=False, briefing_chars=0)
        return script.told[0]

    def invoke(self, then=lambda: None):
        return asyncio.run(self.ainvoke(self.blocking, then))


class LangChain(Framework):
    package = "langchain"

    def before_the_effect(self):
        from langgraph.types import interrupt

        super().before_the_effect()
        if self.ending == "pauses":
            interrupt("May I?")


class PydanticAI(Framework):
    package = "pydantic_ai"

    def before_the_effect(self):
        from pydantic_ai import ApprovalRequired

        super().before_the_effect()
        if self.ending == "pauses":
            raise ApprovalRequired

    def invoke(self, then=lambda: None):
        from pydantic_ai import DeferredToolRequests

        if self.ending != "pauses":
            return super().invoke(then)
        outputs = [str, DeferredToolRequests]
        agent = self.fw.agent_for(*self.prepared(self.blocking), output_type=outputs)
        return asyncio.run(agent.run("Go on.", conversation_id=RUN)).output


class OpenAIAgents(Framework):
    package = "openai_agents"


class Exec(Driver):
    """The command line is always the same, and the program that it names changes."""

    def call(self, ending):
        failures = {name: text_of(name) for name in ERRORS} | {"a test fails": TEST_OUTPUT}
        rest = {name: f"echo '{text}' >&2; exit 1" for name, text in failures.items()} | {
            "returns": "exit 0",
            "interrupted": "kill -TERM $PPID; exec sleep 60",
            "killed": "kill -KILL $PPID",
        }
        if ending != "never starts":
            Path("send").write_text(f"#!/bin/sh\necho {self.tool} >> effects\n{rest[ending]}\n")
            Path("send").chmod(0o700)
        if ending in ("interrupted", "killed"):
            assert exit_code_of(self.invoke) == (KILLED if ending == "killed" else 0)
            return None
        return self.invoke()

    def invoke(self):
        flags = ["--name", self.tool, "--repeat", self.options.get("repeat", "reuse")]
        flags += ["--idempotent"] * ("idempotent" in self.options)
        flags += ["--target", self.tool] * ("target" in self.options)
        command = ["exec", RUN, *flags, "--", "./send"]
        result = CliRunner().invoke(cli, command, catch_exceptions=False)
        # A command has no result. Exit 0 is all that a script gets of one.
        return RECEIPT if result.exit_code == 0 else result.stderr


class Hook(Driver):
    """Plays Claude Code: it asks the hook, runs the tool unless that is denied, and reports."""

    def call(self, ending):
        if ending in ("a test fails", "the shell times out"):
            self.tool, self.arguments = "Bash", self.arguments | {"command": "make test"}
        write_policy({self.tool: self.options})
        call = (f"call-{next(self.serial)}", self.tool, self.arguments)
        session = {"session_id": RUN}
        if denial := claude.denial(*call, **session):
            return denial
        if ending == "never starts":
            return claude.said(claude.hook(claude.event("PermissionDenied", *call, **session)))
        effect(self.arguments["to"])
        finish = functools.partial(claude.finish, *call, **session)
        fail = functools.partial(claude.fail, *call, **session)
        match ending:
            case "returns":
                finish(response=RECEIPT)
            case "interrupted":
                fail(error="Stopped by the user", is_interrupt=True)
            case "killed":
                claude.briefing("resume", **session)
            case "late success":
                claude.briefing("compact", **session)
                assert self.steps()[0].status == "dirty"
                finish(response=RECEIPT)
            case "a test fails":
                fail(error=f"Exit code 1\n{TEST_OUTPUT}")
            case "the shell times out":
                fail(error="Exit code 143\nCommand timed out after 2m 0s")
            case "says timed out the other way":
                finish(response=mcp_result(text_of("says timed out"), is_error=True))
            case _:
                fail(error=text_of(ending))
        return RECEIPT


def mcp_result(text, is_error=False):
    return {"content": [{"type": "text", "text": text}], "isError": is_error}


# A call's `_meta`, which is no part of its identity, tells this server what to do.
SERVER = """
import json, sys

def write(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)

for request in map(json.loads, sys.stdin):
    if request["method"] == "tools/call":
        plan = request["params"]["_meta"]
        if plan["acts"]:
            with open("effects", "a") as file:
                print(request["params"]["arguments"]["to"], file=file)
        answer = {"id": request["id"], **plan["reply"]}
        if plan["holds"]:
            write(method="notifications/message", params={"level": "info", "data": "working"})
        else:
            write(**answer)
    elif "id" in request:
        if request["method"] == "vendor/release":
            write(**answer)
        write(id=request["id"], result={"tools": []})
"""


class Proxy:
    """One `snapguard mcp` process for many cases. It is started again after a kill."""

    def __init__(self, folder):
        self.folder = folder
        self._wire = None

    @property
    def wire(self):
        if self._wire is None:
            self._wire = self._start()
        return self._wire

    def _start(self):
        pytest.importorskip("mcp", reason="needs the mcp extra")
        from tests.integrations.mcp.test_wire import Wire

        write_policy({f"{policy}_*": options for policy, options in POLICIES.items()})
        (its_input, to_it), (from_it, its_output) = os.pipe(), os.pipe()

        def serve():
            os.dup2(its_input, 0)
            os.dup2(its_output, 1)
            for end in (its_input, to_it, from_it, its_output):
                os.close(end)
            sys.stdout = os.fdopen(1, "w")
            cli(["mcp", RUN, "--", sys.executable, "-I", "-S", "-c", SERVER])

        self._process = forked(serve)
        os.close(its_input)
        os.close(its_output)
        wire = Wire(SimpleNamespace(stdin=os.fdopen(to_it, "w"), stdout=os.fdopen(from_it)))
        wire.ask("initialize")
        return wire

    def stop(self, number=signal.SIGTERM):
        if self._wire is not None:
            os.kill(self._process.pid, number)
            self._process.join()
            self._wire.process.stdout.close()
            self._wire.process.stdin.close()
            self._wire = None


class Mcp(Driver):
    def __init__(self, policy, proxy):
        super().__init__(policy)
        self.proxy = proxy

    def call(self, ending):
        replies = {name: {"result": mcp_result(text_of(name), is_error=True)} for name in ERRORS}
        replies |= {
            "says timed out the other way": {
                "error": {"code": -32603, "message": text_of("says timed out")}
            },
            "never starts": {"error": {"code": -32601, "message": "Method not found"}},
            "pauses": {"result": {"resultType": "input_required"}},
        }
        plan = {
            "reply": replies.get(ending, {"result": mcp_result(RECEIPT)}),
            "acts": ending not in ("never starts", "pauses"),
            "holds": ending in ("interrupted", "killed", "late success"),
        }
        wire, params = self.proxy.wire, {"name": self.tool, "arguments": self.arguments}
        if not plan["holds"]:
            return json.dumps(wire.ask("tools/call", **params, _meta=plan))
        number = wire.begin("tools/call", **params, _meta=plan)
        assert wire.read()["params"]["data"] == "working"
        if ending == "killed":
            return self.proxy.stop(signal.SIGKILL)
        wire.write(method="notifications/cancelled", params={"requestId": number})
        eventually(lambda: self.steps()[0].status != "running")
        if ending == "late success":
            wire.ask("vendor/release")
            self.wait_until("done")
        return None


DRIVERS = {
    "guard": Decorator,
    "exec": Exec,
    "hook": Hook,
    "mcp": Mcp,
    "langchain": LangChain,
    "pydantic_ai": PydanticAI,
    "openai_agents": OpenAIAgents,
}
