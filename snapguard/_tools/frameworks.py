"""What agent frameworks pass to tools and raise from them, known by name so none is imported.

What is left out of identity is part of the stored format. A release that leaves out more must
also match calls by the digest that the shorter list gives.
"""

import functools
import re
import typing
from typing import Any

_INJECTED = {
    "langgraph": {"ToolRuntime", "Runtime", "BaseStore", "InjectedState", "InjectedStore"},
    "langchain": {"ToolRuntime"},
    "langchain_core": {"RunnableConfig", "InjectedToolCallId", "BaseCallbackManager"},
    "pydantic_ai": {"RunContext"},
    "agents": {"RunContextWrapper"},
    "mcp": {"Context"},
    "fastmcp": {"Context"},
}
# The application fills these in, often with a user or a tenant, so a change is not ignored.
_SUPPLIED = {"langchain_core": {"InjectedToolArg"}}
_PAUSES = {
    "langgraph": {"GraphBubbleUp"},
    "pydantic_ai": {"ApprovalRequired"},
    "snapguard": {"InputRequired"},
}
_JUMPS = {"langgraph": {"ParentCommand"}}  # it travels like a pause, and nothing starts again
_DEFERRALS = {"pydantic_ai": {"CallDeferred"}}
_TOOL_OBJECTS = {
    "langchain_core": {"BaseTool"},
    "agents": {"FunctionTool"},
    "pydantic_ai": {"Tool"},
    "smolagents": {"Tool"},
}
_UNRESOLVED = r"\b(RunnableConfig|Injected(State|Store|ToolCallId)|ToolRuntime)\b"


def _is_one_of(cls: type, known: dict[str, set[str]]) -> bool:
    return any(
        base.__name__ in known.get(str(base.__module__).partition(".")[0], ())
        for base in cls.__mro__
    )


def is_injected(value: object) -> bool:
    cls: Any = type(value)
    return _is_injected_class(cls)


@functools.lru_cache(1024)
def _is_injected_class(cls: type) -> bool:
    return _is_one_of(cls, _INJECTED)


def _mentions(annotation: Any, known: dict[str, set[str]]) -> bool:
    cls = typing.get_origin(annotation) or annotation
    if _is_one_of(cls if isinstance(cls, type) else type(cls), known):
        return True
    return any(_mentions(part, known) for part in typing.get_args(annotation))


def marks_injected(annotation: Any) -> bool:
    """Some injected values are plain dicts and text: only the annotation tells."""
    if isinstance(annotation, str):
        return re.search(_UNRESOLVED, annotation) is not None
    return _mentions(annotation, _INJECTED)


def marks_supplied(annotation: Any) -> bool:
    if isinstance(annotation, str):
        return "InjectedToolArg" in annotation
    return _mentions(annotation, _SUPPLIED)


def is_pause(error: BaseException) -> bool:
    """A signal after which the framework, by its own rule, starts the body again."""
    if _is_one_of(type(error), _DEFERRALS):
        # The other kind stands for work outside the agent, which the body has often begun.
        return getattr(error, "kind", None) == "question"
    return _is_one_of(type(error), _PAUSES) and not _is_one_of(type(error), _JUMPS)


def is_signal(error: BaseException) -> bool:
    """A framework's way to steer the agent, which is no failure of the run."""
    return _is_one_of(type(error), _PAUSES) or _is_one_of(type(error), _DEFERRALS)


def is_tool_object(value: object) -> bool:
    return _is_one_of(type(value), _TOOL_OBJECTS)
