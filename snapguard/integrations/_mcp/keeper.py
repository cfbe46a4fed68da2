"""A script that runs an MCP server, and ends it if the proxy dies: `keeper PROXY_PID COMMAND...`.

A server that outlived its proxy could act after a person had looked and settled its step. The
script leads the server's process group, and imports only the standard library.
"""

import os
import signal
import subprocess
import sys
from contextlib import suppress

_LOOK_EVERY = 0.05
_GRACE = 1.0


def _say(text: str) -> None:
    with suppress(OSError):
        os.write(2, os.fsencode(f"snapguard: {text}\n"))


def keep(proxy: int, command: list[str]) -> int:
    # The group's SIGTERM is for the server. Unlike SIG_IGN, a handler is not inherited.
    signal.signal(signal.SIGTERM, lambda *_: None)
    try:
        server = subprocess.Popen(command)
    except OSError as error:
        _say(f"The MCP server {command[0]!r} cannot be started: {error.strerror}.")
        return 1
    # With copies of its pipes open here, the proxy would not see the server close them.
    os.close(0)
    os.close(1)
    while server.returncode is None and os.getppid() == proxy:
        with suppress(subprocess.TimeoutExpired):
            server.wait(_LOOK_EVERY)
    if os.getppid() != proxy:
        _say("The proxy has died, so its MCP server is being stopped. Calls in flight are dirty.")
        os.killpg(os.getpid(), signal.SIGTERM)
        with suppress(subprocess.TimeoutExpired):
            server.wait(_GRACE)
        os.killpg(os.getpid(), signal.SIGKILL)
    return server.wait()


if __name__ == "__main__":
    sys.exit(keep(int(sys.argv[1]), sys.argv[2:]))
