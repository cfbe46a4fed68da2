"""Calling a body twice as a tool with `outcome="auto"`, and checking what each status promises."""

import asyncio
import inspect
import itertools

import snapguard

_numbers = itertools.count()


class Judge:
    """A call gives the status of the first step, and leaves what its caller got in `got`."""

    def __init__(self, count_effects):
        self._count_effects = count_effects

    def __call__(self, body, /, *args, **kwargs):
        return self._judge(body, args, kwargs)

    def despite_safe_errors(self, body, /, *args, **kwargs):
        """A doubtful refusal stays dirty even for a tool that calls every error safe."""
        return self._judge(body, args, kwargs, safe_errors=Exception)

    def _judge(self, body, args, kwargs, **options):
        entered = []

        def blocking():
            entered.append(True)
            return body(*args, **kwargs)

        async def awaited():
            return await blocking()

        function = awaited if inspect.iscoroutinefunction(body) else blocking
        tool = snapguard.guard(name="tool", outcome="auto", **options)(function)
        before = self._count_effects()
        with snapguard.run(f"run-{next(_numbers)}") as run:
            self.got = _outcome_of(tool)
            status = run.step(1).status
            assert status != "not_applied" or self._count_effects() == before
            again = _outcome_of(tool)
        assert len(entered) == (2 if status == "not_applied" else 1)
        assert isinstance(again, snapguard.DirtyStep) == (status == "dirty")
        # A slip in a test's own code would pass for dirty.
        assert not isinstance(self.got, AttributeError | NameError | TypeError), self.got
        return status


def _outcome_of(tool):
    try:
        return asyncio.run(tool()) if inspect.iscoroutinefunction(tool) else tool()
    except Exception as error:
        return error
