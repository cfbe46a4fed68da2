"""The files are what docs/files.md says they are."""

import base64
import re
import struct

import msgspec
import zstandard
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

import snapguard
from snapguard._journal.fixture_format import KINDS
from tests.admin.keeping import make_run, rows_of
from tests.support import KEY, ROOT


def test_the_docs_list_every_field_that_a_fixture_can_hold():
    """An older release refuses a field that it does not know, so a new one needs a new version."""
    rows = re.findall(r"^\| (\d+) \| `(\w+)` \|(.*)", (ROOT / "docs/files.md").read_text(), re.M)
    listed = {(int(tag), kind): tuple(re.findall(r"`(\w+)`", rest)) for tag, kind, rest in rows}
    assert listed == {
        (kind.__struct_config__.tag, name): kind.__struct_fields__ for kind, name in KINDS.items()
    }


def unseal(key, purpose, sealed, bound_to):
    subkey = HKDF(SHA256(), 32, None, b"snapguard 1 " + purpose).derive(key)
    return AESGCM(subkey).decrypt(sealed[:12], sealed[12:], bound_to)


def unpack(content):
    return msgspec.msgpack.decode(zstandard.decompress(content[1:]) if content[0] else content[1:])


def test_a_reader_written_from_the_docs_reads_an_export():
    make_run()
    snapguard.connect().export_run("r", "file")
    tag, blobs, format = bytes(16), [], 1
    with open("file", "rb") as file:
        opening = file.read(20)
        assert opening[:16] == b"snapguard run\n\1\2"
        run, key_id, wrapped = map(file.read, struct.unpack(">HBB", opening[16:]))
        key = unseal(base64.urlsafe_b64decode(KEY), b"wrap", wrapped, b"\2" + run)
        manifest = unseal(key, b"export", file.read(69), opening + run + key_id + wrapped)
        size, count, last_tag, *flags = struct.unpack(">QQ16s?d", manifest)
        for position in range(1, count + 1):
            place, previous = struct.pack(">BQ", format, position), tag
            *lengths, tag = struct.unpack(">II16s", file.read(24))
            head, body = map(file.read, lengths)
            _, record, *_ = unpack(unseal(key, b"seal", head + tag, b"h" + place + previous + run))
            if record[0] == 19:
                format = record[1]
            if body:
                blobs += unpack(unseal(key, b"seal", body, b"b" + place + tag + run))[1]
        assert (file.tell(), file.read()) == (size, b"")
    assert (count, tag, flags) == (len(rows_of("r")), last_tag, [False, 0])
    assert record[:2] == [3, "completed"]
    assert "x" * 5000 in map(msgspec.msgpack.decode, blobs)
