"""Which stored formats this release reads, and telling a newer one from damage."""

from typing import Any, get_args

import msgspec

from snapguard._journal.seal import Sealer
from snapguard._model import records as r
from snapguard._model.errors import NewerFormat

NEWEST = 2  # raised along with the first record that an older release could misread

_KINDS = {kind.__struct_config__.tag for kind in get_args(r.Record)}
_decode_head = msgspec.msgpack.Decoder(r.Head).decode


def check(run_id: str, format: int) -> None:
    if format > NEWEST:
        raise NewerFormat(
            f"Run {run_id!r} has format version {format}, which is newer than the version "
            f"{NEWEST} that this release reads. Upgrade snapguard."
        )


def read_head(sealer: Sealer, seq: int, previous_tag: bytes, tag: bytes, sealed: bytes) -> r.Head:
    """An authenticated head. Read them in order, as each may change the format of the next.

    Raises `NewerFormat`, or for damage `Unsealable` or `msgspec.DecodeError`.
    """
    content = sealer.open_head(seq, previous_tag, tag, sealed)
    try:
        head = _decode_head(content)
    except msgspec.ValidationError:
        loose: Any = msgspec.msgpack.decode(content)
        match loose:
            case [float(), [int(kind), *_], *_] if kind not in _KINDS:
                raise NewerFormat(
                    f"Record {seq} of run {sealer.run_id!r} is of a kind ({kind}) that this "
                    "release does not know. Upgrade snapguard."
                ) from None
        raise
    if type(head.record) is r.Upgraded:
        check(sealer.run_id, head.record.format)
        sealer.use_format(head.record.format, after=seq)
    return head
