"""An OpenTelemetry span for each step. It carries no arguments, results or error text."""

import importlib
import os
import sys
from contextlib import ExitStack, suppress
from typing import Any

from snapguard._model.step import Step

API = "opentelemetry.trace"  # a program that has a tracer has imported it, so the others never pay


def load_if_configured() -> None:
    if "OTEL_PYTHON_TRACER_PROVIDER" in os.environ:
        with suppress(ImportError):
            importlib.import_module(API)


class Span:
    """Is the current span from when it is made until `end`."""

    def __init__(self, step: Step) -> None:
        self._span: Any = None
        self._open = ExitStack()
        attributes = {
            "snapguard.run_id": step.run_id,
            "snapguard.step": step.number,
            "snapguard.tool": step.tool,
            "snapguard.attempt": step.attempt,
        }
        with suppress(Exception):  # a broken exporter must not stop a tool
            tracer = sys.modules[API].get_tracer("snapguard")
            span = tracer.start_as_current_span(step.tool, attributes=attributes)
            self._span = self._open.enter_context(span)

    def end(self, error: BaseException | None) -> None:
        with suppress(Exception), self._open:
            if error is not None:
                self._span.set_attribute("error.type", type(error).__qualname__)
                self._span.set_status(sys.modules[API].StatusCode.ERROR)
