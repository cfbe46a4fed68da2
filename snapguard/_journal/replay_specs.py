"""Which runs are being replayed. It is in the environment, so child processes know too."""

import json
import os
import threading

import msgspec

from snapguard._model.errors import UsageError
from snapguard._model.rules.replay import ReplaySpec

VARIABLE = "SNAPGUARD_REPLAY"
_changing = threading.Lock()


def specs() -> list[ReplaySpec]:
    if not (text := os.environ.get(VARIABLE)):
        return []
    try:
        return msgspec.convert(json.loads(text), list[ReplaySpec])
    except ValueError:
        raise UsageError(f"{VARIABLE} is for snapguard to set. Unset it.") from None


def encode(replays: list[ReplaySpec]) -> str:
    return json.dumps([msgspec.structs.asdict(spec) for spec in replays])


def announce(spec: ReplaySpec) -> None:
    with _changing:
        os.environ[VARIABLE] = encode([*specs(), spec])


def withdraw(spec: ReplaySpec) -> None:
    with _changing:
        rest = specs()
        if spec in rest:
            rest.remove(spec)
        if rest:
            os.environ[VARIABLE] = encode(rest)
        else:
            os.environ.pop(VARIABLE, None)
