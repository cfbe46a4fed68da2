"""A step as users see it, and what `reconcile` may say about one."""

from collections.abc import Iterator, Mapping
from datetime import datetime
from typing import Any, Final, Literal

import msgspec

from snapguard._model.errors import NotKept
from snapguard._model.memory import Memory

Status = Literal["running", "done", "not_applied", "dirty", "undone"]
NO_RESULT: Final[Any] = msgspec.UNSET


class Applied(msgspec.Struct, frozen=True):
    """What `reconcile` returns if the effect happened. `result` is what the call would have given.

    Without a result the step is done all the same, and a repeat raises `AlreadyDone`.

    >>> tickets = {"Disk full": 7}
    >>> def find_ticket(step: snapguard.Step) -> snapguard.Applied | snapguard.NotApplied:
    ...     number = tickets.get(step.args["title"])
    ...     return snapguard.NotApplied() if number is None else snapguard.Applied(number)
    >>> find_ticket(snapguard.Step(args={"title": "Disk full"}))
    Applied(result=7)
    """

    result: Any = NO_RESULT


class NotApplied(msgspec.Struct, frozen=True):
    """What `reconcile` returns if the effect did not happen and will not. None means unsure."""


class Missing(msgspec.Struct, frozen=True):
    """Stands for a value that cannot be given back exactly. Reading it raises `NotKept`."""

    message: str
    label: str = "<not kept>"

    def __repr__(self) -> str:
        return self.label


def present(value: Any) -> Any:
    if type(value) is Missing:
        raise NotKept(value.message)
    return value


class Arguments(Mapping[str, Any]):
    """A call's arguments by name."""

    def __init__(self, values: dict[str, Any]) -> None:
        self._values = values

    def __getitem__(self, name: str) -> Any:
        return present(self._values[name])

    def __contains__(self, name: object) -> bool:
        return name in self._values

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    def __repr__(self) -> str:
        return repr(self._values)


class Step:
    """One execution of a tool, as callbacks and `current_step` get it.

    `idempotency_key` stays the same through retries until the call is done, so send it with the
    request. A blocking body can poll `timed_out`. Build a step by keyword to test a callback.
    """

    def __init__(
        self,
        *,
        run_id: str = "test",
        number: int = 1,
        tool: str = "tool",
        args: Mapping[str, Any] | None = None,
        status: Status = "running",
        attempt: int = 1,
        idempotency_key: str = "0" * 32,
        target: str | None = None,
        position: int | None = None,
        result: Any = None,
        error: str | None = None,
        compensation: str | None = None,
        parent: int | None = None,
        started_at: datetime | None = None,
        finished_at: datetime | None = None,
        memory: Memory | None = None,
        timed_out: bool = False,
        duration: float | None = None,
        budget: float | None = None,
        progress: Any = None,
    ) -> None:
        self.run_id = run_id
        self.number = number
        self.tool = tool
        self.status = status
        self.attempt = attempt
        self.idempotency_key = idempotency_key
        self.target = target
        self.position = position
        self.parent = parent
        self.started_at = started_at
        self.finished_at = finished_at
        self.timed_out = timed_out
        self.duration = duration
        self.budget = budget
        self._parts: dict[str, Any] = {
            "args": {} if args is None else args,
            "result": result,
            "error": error,
            "compensation": compensation,
            "progress": progress,
            "memory": Memory() if memory is None else memory,
        }

    def _part(self, name: str) -> Any:
        return self._parts[name]

    @property
    def args(self) -> Mapping[str, Any]:
        """The exact arguments. Reading one that was redacted or too large raises `NotKept`."""
        args: Mapping[str, Any] = self._part("args")
        return args

    @property
    def result(self) -> Any:
        """The exact result, or None before there is one. Raises `NotKept` if it was not kept."""
        return present(self._part("result"))

    @property
    def error(self) -> str | None:
        """What went wrong, as redacted text, or None."""
        error: str | None = self._part("error")
        return error

    @property
    def compensation(self) -> str | None:
        """The hint that says how to clean up after this step, or None."""
        hint: str | None = self._part("compensation")
        return hint

    @property
    def progress(self) -> Any:
        """The last `checkpoint` under this idempotency key, by any attempt, or None."""
        return present(self._part("progress"))

    @property
    def memory(self) -> Memory:
        """The snapshot taken before the call."""
        memory: Memory = self._part("memory")
        return memory

    @property
    def over_budget(self) -> bool:
        """Whether the step took longer than its tool's `budget`."""
        return self.budget is not None and (self.duration or 0) > self.budget

    def hint(self, text: str) -> None:
        """Say how to clean up after this step. From inside the tool, it is stored at once.

        Raises `UsageError` on a step that was read back from the store.
        """
        self._parts["compensation"] = text

    async def ahint(self, text: str) -> None:
        """`hint`, without blocking the event loop."""
        self.hint(text)

    def checkpoint(self, value: Any) -> None:
        """From inside the tool, durably store a small value as `progress`, such as a job's id.

        Raises `LimitExceeded` past 64 KiB, `RunBusy` if the run has another owner by now, and
        `UsageError` for a value that cannot be kept or on a step whose body is not running.

        >>> @snapguard.guard(idempotent=True)
        ... def send_all(leads: list[str]) -> int:
        ...     step = snapguard.current_step()
        ...     for sent, lead in enumerate(leads, 1):
        ...         if sent > (step.progress or 0):
        ...             step.checkpoint(sent)
        ...     return step.progress
        >>> with snapguard.run("followups"):
        ...     send_all(["ana", "bo"])
        2
        """
        self._parts["progress"] = value

    async def acheckpoint(self, value: Any) -> None:
        """`checkpoint`, without blocking the event loop."""
        self.checkpoint(value)

    def __repr__(self) -> str:
        return f"<Step {self.number} of run {self.run_id!r}: {self.tool!r} {self.status}>"
