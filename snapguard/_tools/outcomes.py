"""What is stored of a result or an error. Nothing here raises: an outcome is always recorded."""

import logging
from collections.abc import Collection
from typing import Any, NamedTuple

from snapguard._journal.journal import Journal
from snapguard._model import records as r
from snapguard._model.step import NO_RESULT
from snapguard._tools.arguments import place
from snapguard._values import classes, hints, tree
from snapguard._values.encode import Unstorable, dump
from snapguard._values.redact import as_secrets, redact_tree
from snapguard._values.secrets import Reach
from snapguard._values.show import clip, printable, storable

log = logging.getLogger("snapguard")
_LONGEST_ERROR = 4000
_LONGEST_SUMMARY = 200


class Kept(NamedTuple):
    """An outcome, with the blobs that storing it needs."""

    outcome: r.Outcome
    blobs: dict[bytes, bytes]


def keep_result(
    journal: Journal, tool: str, intent: r.Intent, result: Any, secrets: Collection[str] = ()
) -> Kept:
    blobs: dict[bytes, bytes] = {}
    if result is NO_RESULT:
        return Kept(r.Outcome(), blobs)
    hint = intent.template and hints.fill(intent.template, {"result": result}, secrets)[0]
    limits = journal.settings
    try:
        stored = dump(result, limits.nesting_limit, limits.result_limit)
    except Exception as error:
        what = error if isinstance(error, Unstorable) else "something that cannot be read"
        if intent.keep_result:
            log.warning(
                "The result of %s was not kept: it holds %s. A repeat will raise AlreadyDone.%s",
                printable(tool),
                what,
                getattr(what, "advice", ""),
            )
        return Kept(r.Outcome(r.Value(lost=storable(f"it holds {what}")), hint), blobs)
    if not intent.keep_result:
        digest = journal.sealer.digest(stored)
        value = r.Value(lost="the tool has store_result=False", size=len(stored), digest=digest)
        return Kept(r.Outcome(value), blobs)
    if len(stored) > limits.result_warning:
        log.warning(
            "The result of %s is %d bytes. Return a FileRef, or set store_result=False.",
            printable(tool),
            len(stored),
        )
    shown = None
    if secrets and (known := as_secrets(secrets).reaching(Reach.SHOWN)).may_be_in(stored):
        whole = tree.unpack(stored)
        if (cleaned := tree.pack(redact_tree(whole, known))) != stored and (
            cleaned != tree.pack(redact_tree(whole))  # which is how it is shown anyway
        ):
            shown = cleaned
    return Kept(r.Outcome(place(journal, stored, blobs, shown=shown), hint), blobs)


def keep_error(error: BaseException, secrets: Collection[str] = ()) -> tuple[str, r.Outcome]:
    """A one-line summary, and the detail."""
    try:
        message = hints.clean(str(error), secrets, _LONGEST_ERROR)
    except Exception:
        message = ""
    summary = ": ".join(filter(None, (type(error).__name__, " ".join(message.split()))))
    detail = r.Outcome(error_class=classes.name_of(type(error)), error_message=message)
    return clip(summary, _LONGEST_SUMMARY), detail


def keep_raised(detail: r.Outcome) -> Kept:
    """For an error that counts as a finished call."""
    result = r.Value(lost="the tool raised an error")
    return Kept(r.Outcome(result, None, detail.error_class, detail.error_message), {})
