"""Stripe's objects, without their API key."""

import importlib
import inspect
from typing import Any

from snapguard._values.parts import Inexact, Parts, Reader, Walk, Writer

stripe: Any = importlib.import_module("stripe")
_SCOPE = ("stripe_account", "stripe_version", "stripe_context")
_OF_THE_REQUEST = ("api_key", "headers", "idempotency_key")


def _public_name(cls: type) -> str:
    """As in "checkout.Session". Private modules come and go between releases."""
    packages = [part for part in cls.__module__.split(".")[1:] if not part.startswith("_")]
    return ".".join([*packages, cls.__qualname__])


def _class(name: str) -> Any:
    found = stripe
    for part in name.split("."):
        found = getattr(found, part, None)
        home = found.__name__ if inspect.ismodule(found) else getattr(found, "__module__", "")
        if part.startswith("_") or home.partition(".")[0] != "stripe":
            return None
    return found if isinstance(found, type) and issubclass(found, stripe.StripeObject) else None


def _object(value: Any, walk: Walk) -> Parts:
    if _class(name := _public_name(type(value))) is not type(value):
        raise Inexact(f"a Stripe {type(value).__qualname__}, which has no public name")
    options = getattr(getattr(value, "_requestor", None), "_options", value)
    notes = {key: given for key in _SCOPE if (given := getattr(options, key, None))}
    if value._unsaved_values:
        notes["unsaved"] = sorted(value._unsaved_values)
    if hasattr(type(value), "auto_paging_iter"):  # the next page must have the same filters
        filters = value._retrieve_params or {}
        notes["filters"] = {k: v for k, v in filters.items() if k not in _OF_THE_REQUEST}
    # `to_dict` would flatten the nested objects. Older releases have dicts.
    fields = dict.copy(value) if isinstance(value, dict) else dict(value._data)
    return Parts("stripe.StripeObject", fields, name, notes)


def _load(fields: dict[str, Any], name: str, notes: dict[str, Any]) -> Any:
    value = _class(name)()
    for key in _SCOPE:
        if key in notes:
            setattr(value, key, notes[key])
    value.update(fields)
    value._unsaved_values = set(notes.get("unsaved", ()))
    value._retrieve_params = notes.get("filters", {})
    return value


def writer(cls: type) -> Writer | None:
    return _object if issubclass(cls, stripe.StripeObject) else None


READERS: dict[str, Reader] = {"stripe.StripeObject": _load}
