"""The Postgres store: runs that any machine can resume."""

from snapguard._stores.postgres.address import parse
from snapguard._stores.postgres.backend import PostgresBackend
from snapguard._stores.postgres.leases import Heartbeat
from snapguard._stores.postgres.pool import Pool
from snapguard._stores.postgres.server import Server
from snapguard._stores.protocol import Backend

_CONNECTIONS = 8
_LONGEST_SECONDS = 1e6  # what poll() and a thread's wait can take
_shared: dict[str, tuple[Pool, Heartbeat]] = {}


def shared_backend(url: str, timeout: float, lease: float) -> Backend:
    """All of a process's backends for one URL share a pool and a heartbeat."""
    if url not in _shared:
        address = parse(url)
        _shared.setdefault(url, (Pool(address, _CONNECTIONS), Heartbeat(address)))
    pool, heartbeat = _shared[url]
    server = Server(pool, min(timeout, _LONGEST_SECONDS))
    return PostgresBackend(server, heartbeat, min(lease, _LONGEST_SECONDS))


def disconnect() -> None:
    """For a process that is about to end without finalizing its objects."""
    for pool, heartbeat in _shared.values():
        pool.close()
        heartbeat.disconnect()
