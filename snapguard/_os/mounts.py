"""Telling whether a folder is on a network file system."""

import os
import sys
from pathlib import Path

_NETWORK = {
    *("nfs", "nfs4", "cifs", "smb3", "smbfs", "afpfs", "afs", "webdav", "9p", "sshfs"),
    *("ceph", "ceph-fuse", "glusterfs", "lustre", "gpfs", "beegfs"),
    *("s3fs", "gcsfuse", "rclone", "juicefs"),
}


def network_file_system(folder: str) -> str | None:
    """The kind of file system, such as `nfs4`, if it is known to be a network's."""
    try:
        if _is_on_a_disk(folder):
            return None
        import psutil

        kinds = {Path(mount.mountpoint): mount.fstype for mount in psutil.disk_partitions(all=True)}
    except OSError:
        return None
    place = Path(folder).resolve()
    kind = next((kinds[path] for path in (place, *place.parents) if path in kinds), "")
    return kind if kind.removeprefix("fuse.") in _NETWORK else None


def _is_on_a_disk(folder: str) -> bool:
    """Spares most programs the import of psutil: Linux gives only block devices a major number."""
    return sys.platform == "linux" and os.major(os.stat(folder).st_dev) != 0
