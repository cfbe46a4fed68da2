"""An OpenTelemetry span for each step. It carries no arguments, results or error text."""

import os
import sys
from contextlib import ExitStack, suppress
from typing import Any

from snapguard._engine.runner import Attempt


class Span:
    def __init__(self, trace: Any, attempt: Attempt) -> None:
        self._trace = trace
        self._attempt = attempt
        self._span: Any = None
        self._open = ExitStack()

    def start(self) -> None:
        step = self._attempt.step
        attributes = {
            "snapguard.run_id": step.run_id,
            "snapguard.step": step.number,
            "snapguard.tool": step.tool,
            "snapguard.attempt": step.attempt,
        }
        with suppress(Exception):  # a broken exporter must not stop a tool
            self._span = self._open.enter_context(
                self._trace.get_tracer("snapguard").start_as_current_span(
                    step.tool, attributes=attributes
                )
            )

    def end(self, error: BaseException | None) -> None:
        with suppress(Exception), self._open:
            if error is not None:
                self._span.set_attribute("error.type", type(error).__qualname__)
                self._span.set_status(self._trace.StatusCode.ERROR)


def span(attempt: Attempt) -> Span | None:
    """A program that has a tracer has imported the API, so the others never pay for it."""
    trace: Any = sys.modules.get("opentelemetry.trace")
    if trace is None and "OTEL_PYTHON_TRACER_PROVIDER" in os.environ:
        with suppress(ImportError):
            trace = __import__("opentelemetry.trace").trace
    return None if trace is None else Span(trace, attempt)
