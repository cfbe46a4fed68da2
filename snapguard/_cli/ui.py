"""`snapguard ui`."""

import os
import socket
from contextlib import suppress

import click

from snapguard._cli.common import Failure, missing_extra, open_store, say, store_option


@click.command("ui")
@click.option(
    "--port", type=click.IntRange(0, 65535), default=0, metavar="N", help="Default: 0, a free one."
)
@click.option("--read-only", is_flag=True, help="Offer no action, and refuse every change.")
@store_option
def ui_command(port: int, read_only: bool, store: str | None) -> None:
    """Serve a local web page: timelines, ledgers and one-click restore.

    It listens on 127.0.0.1 only. Whoever has the URL that it prints can read decrypted runs.
    """
    try:
        from snapguard._ui.gate import LOOPBACK
        from snapguard._ui.server import Site
    except ModuleNotFoundError as error:
        raise missing_extra("ui") from error
    journals = open_store(store, may_create=True)
    try:
        listener = socket.create_server((LOOPBACK, port))
    except OSError as error:
        raise Failure(
            f"Port {port} cannot be used: {os.strerror(error.errno or 0)}. "
            "Choose another with --port, or a free one with --port 0."
        ) from error
    with listener, suppress(KeyboardInterrupt):
        site = Site(journals, listener, read_only=read_only)
        say(site.url)
        say("Open that in a browser, and keep it to yourself. Ctrl-C stops the server.", err=True)
        site.serve()
