"""Guarding one `tools/call` on its way to the server."""

import asyncio
import logging
from contextlib import suppress

from mcp import types
from msgspec.structs import replace

from snapguard._engine import calls, context, outside
from snapguard._engine.bodies import Ending
from snapguard._engine.drivers import ASYNCIO
from snapguard._engine.runner import Attempt
from snapguard._model.errors import DirtyStep, SnapguardError
from snapguard._model.step import Step
from snapguard._tools.options import Options
from snapguard._tools.policy import Policy, Rule
from snapguard.integrations._mcp import results
from snapguard.integrations._mcp.link import Json, Reply, ServerLink
from snapguard.integrations._shared.invocation import Invocation

log = logging.getLogger("snapguard")
_STALE_STATE = "[snapguard] This call's requestState is wrong, or has been used already."


class GuardedCall:
    """Use it in a task of its own, inside the run."""

    def __init__(self, link: ServerLink, params: Json) -> None:
        self._link = link
        # As a task, the call would return at once and do its work outside the guard.
        self._params = {key: value for key, value in params.items() if key != "task"}
        self._state = results.state_in(params)
        self._attempt: Attempt | None = None
        self._reply: Reply | None = None
        self._late: asyncio.Future[Reply] | None = None

    async def answer(self, policy: Policy, rule: Rule) -> Json | types.ErrorData:
        frame, options = context.current(), rule.options
        assert frame is not None and options is not None
        needs_listing = rule.listed or rule.trust_hints
        described = await self._link.describe(self._params) if needs_listing else {}
        if rule.trust_hints:
            options = _with_hints(options, described)
        options = replace(options, safe_errors=(results.Rejected,))
        schema = described.get("inputSchema")
        call = Invocation(
            self._params["name"],
            schema if rule.listed and isinstance(schema, dict) else {},
            self._params.get("arguments") or {},
        )
        observed: list[Step | SnapguardError] = []
        context.observer.set(observed.append)
        try:
            if rule.listed:
                call.check_policy(policy, rule)
                call.check_arguments()
            tool, bound = call.as_tool(options, frame.session.journal.settings.nesting_limit)
            bound = bound._replace(resumes=self._state)
            ending = await calls.perform(frame, tool, bound, self._forward, ASYNCIO)
            if self._reply is None:
                recorded = ending.unwrap()
        except SnapguardError as error:
            refusal = results.refusal(error)
            if isinstance(error, DirtyStep) and self._state is not None:
                return results.with_note(refusal, _STALE_STATE)
            return refusal
        finally:
            if self._late is not None:
                self._link.in_background(self._record_late(self._late))
        if self._reply is None:
            step = observed[-1]
            assert isinstance(step, Step)
            return results.reused(step, recorded, described.get("outputSchema"))
        if isinstance(self._reply, types.JSONRPCError):
            return self._reply.error
        if rule.listed and not options.idempotent and isinstance(ending.error, results.ToolError):
            return results.with_note(
                self._reply.result,
                "[snapguard] This call may have taken effect before it failed. Check before you "
                "try it again.",
                described.get("outputSchema"),
            )
        return self._reply.result

    async def _forward(self) -> Json:
        frame = context.current()
        self._attempt = frame and frame.attempt
        questions = self._link.questions
        self._reply = await self._link.ask("tools/call", self._params, self._abandon)
        return results.result_in(
            self._reply, resumed=self._state is not None, asked=self._link.questions > questions
        )

    def _abandon(self, reply: "asyncio.Future[Reply]") -> None:
        self._late = reply

    async def _record_late(self, reply: "asyncio.Future[Reply]") -> None:
        """Only a success settles it: an error may merely acknowledge the cancellation."""
        attempt = self._attempt
        assert attempt is not None
        pauses = results.InputRequired, results.Suspended
        with suppress(results.ToolError, results.Rejected, outside.CutShort, *pauses):
            ending = Ending(results.result_in(await reply))
            try:
                await asyncio.to_thread(outside.record_ending, attempt.call, attempt.number, ending)
            except SnapguardError as error:
                log.warning("Step %d finished late and stays dirty. %s", attempt.number, error)


def _with_hints(options: Options, described: Json) -> Options:
    hints = described.get("annotations")
    if not isinstance(hints, dict):
        return options
    if hints.get("readOnlyHint") is True:
        return replace(options, idempotent=True, repeat=options.repeat if options.target else "run")
    return replace(options, idempotent=True) if hints.get("idempotentHint") is True else options
