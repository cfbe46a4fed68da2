"""Snapshot an agent's memory before each tool call, and never repeat an effect by accident."""

from snapguard._admin.store import Store, connect, inspect
from snapguard._api.ambient import current_run, current_step
from snapguard._api.entering import run
from snapguard._api.guard import guard
from snapguard._api.handles import Operator, RunView
from snapguard._api.ledger import Ledger
from snapguard._api.replay import replay
from snapguard._api.run import Run
from snapguard._model.entries import Entry
from snapguard._model.errors import (
    AlreadyDone,
    AmbiguousCall,
    CorruptStore,
    DirtyStep,
    KeyUnavailable,
    LimitExceeded,
    NewerFormat,
    NoActiveRun,
    NotKept,
    NotVerified,
    OutOfOrder,
    OutsideFence,
    PinMismatch,
    RecordedError,
    Rejected,
    ReplayDiverged,
    RunBusy,
    RunExists,
    RunNotFound,
    RunPruned,
    SchemaMismatch,
    SnapguardError,
    StoreUnavailable,
    TargetBlocked,
    ToolTimeout,
    UnknownTarget,
    UsageError,
)
from snapguard._model.memory import FileRef, Memory
from snapguard._model.step import Applied, NotApplied, Step
from snapguard._values.moved import keep_old_modules as _keep_old_modules
from snapguard._values.register import register_type

__version__ = "1.0.0"
_keep_old_modules()

__all__ = [
    "AlreadyDone",
    "AmbiguousCall",
    "Applied",
    "CorruptStore",
    "DirtyStep",
    "Entry",
    "FileRef",
    "KeyUnavailable",
    "Ledger",
    "LimitExceeded",
    "Memory",
    "NewerFormat",
    "NoActiveRun",
    "NotApplied",
    "NotKept",
    "NotVerified",
    "Operator",
    "OutOfOrder",
    "OutsideFence",
    "PinMismatch",
    "RecordedError",
    "Rejected",
    "ReplayDiverged",
    "Run",
    "RunBusy",
    "RunExists",
    "RunNotFound",
    "RunPruned",
    "RunView",
    "SchemaMismatch",
    "SnapguardError",
    "Step",
    "Store",
    "StoreUnavailable",
    "TargetBlocked",
    "ToolTimeout",
    "UnknownTarget",
    "UsageError",
    "connect",
    "current_run",
    "current_step",
    "guard",
    "inspect",
    "register_type",
    "replay",
    "run",
]
