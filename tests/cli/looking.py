"""Commands run in this process, and runs to point them at."""

import json
from contextlib import suppress

from click.testing import CliRunner

import snapguard
from snapguard._cli import cli

TOKEN = "sk-" + "a1B2" * 8
ESCAPES = "\x1b[2J\x1b]0;title\x07\r\n\x9b\u202e"


def snap(*arguments, code=0, **options):
    result = CliRunner().invoke(cli, list(map(str, arguments)), catch_exceptions=False, **options)
    assert result.exit_code == code, result.output
    return result


def data(*arguments, **options):
    return json.loads(snap(arguments[0], "--json", *arguments[1:], **options).stdout)


def records(run_id):
    return snapguard.connect()._journals.journal(run_id).log.end()


def is_terminal_safe(text):
    return text.replace("\n", "").isprintable()


@snapguard.guard(name="post", key="to", compensation="recall the letter to {to}")
def post(to, fail=False):
    if fail:
        raise ConnectionError("the line dropped")
    return {"id": f"letter-{to}"}


def posted(run_id, *recipients, dirty=()):
    with snapguard.run(run_id):
        for to in recipients:
            with suppress(ConnectionError):
                post(to, fail=to in dirty)
