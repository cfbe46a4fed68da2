"""The table of mounts is a stand-in, because a test cannot mount a server's folder."""

from types import SimpleNamespace

import psutil
import pytest

import snapguard
from snapguard._os import mounts


@pytest.mark.parametrize(
    ("table", "warned_of"),
    [
        ([("far", "nfs4")], "nfs4"),
        ([("far/store", "fuse.sshfs")], "fuse.sshfs"),
        ([("far", "autofs"), ("far", "cifs")], "cifs"),
        ([("far", "nfs4"), ("far/store", "tmpfs")], None),
        ([("fa", "nfs4"), ("far", "overlay"), ("far/st", "nfs4")], None),
    ],
)
def test_a_store_on_a_network_is_warned_of_once(tmp_path, monkeypatch, caplog, table, warned_of):
    (tmp_path / "far").mkdir()
    (tmp_path / "link").symlink_to("far")
    listed = [SimpleNamespace(mountpoint=str(tmp_path.resolve() / p), fstype=t) for p, t in table]
    monkeypatch.setattr(psutil, "disk_partitions", lambda all: listed)
    monkeypatch.setattr(mounts, "_is_on_a_disk", lambda folder: False)
    for run_id in ("a", "b"):
        with snapguard.run(run_id, store="link/store"):
            snapguard.inspect(run_id, "link/store")
    warnings = [r.getMessage() for r in caplog.records if r.name == "snapguard"]
    assert [f"network file system ({warned_of})" in w for w in warnings] == [True] * bool(warned_of)


def test_the_real_table_of_mounts_is_read(monkeypatch):
    assert mounts.network_file_system("/proc/self") is None
    monkeypatch.setattr(mounts, "_NETWORK", {"proc"})
    assert mounts.network_file_system("/proc/self") == "proc"
