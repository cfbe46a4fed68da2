import asyncio
import smtplib
import threading

import pytest
from aiosmtpd.smtp import SMTP, AuthResult

from tests.tools.clients.judging import Judge


class Mailbox:
    """A mail server's handler. `replies` has its answer to a command, or to one recipient."""

    def __init__(self):
        self.replies = {}
        self.delivered = 0

    async def handle_MAIL(self, server, session, envelope, address, options):
        envelope.mail_from = address
        return self.replies.get("MAIL", "250 OK")

    async def handle_RCPT(self, server, session, envelope, address, options):
        envelope.rcpt_tos.append(address)
        return self.replies.get(address, "250 OK")

    async def handle_DATA(self, server, session, envelope):
        reply = self.replies.get("DATA", "250 OK")
        self.delivered += reply[0] not in "45"
        if reply == "hang up":
            server.transport.abort()
        return reply

    async def handle_QUIT(self, server, session, envelope):
        return self.replies.get("QUIT", "221 Bye")


@pytest.fixture
def mailbox():
    mailbox, loop = Mailbox(), asyncio.new_event_loop()

    def protocol():
        nobody = lambda *_: AuthResult(success=False, handled=False)  # noqa: E731
        return SMTP(mailbox, hostname="test", authenticator=nobody, auth_require_tls=False)

    async def stop():
        server.close()
        sessions = asyncio.all_tasks() - {asyncio.current_task()}
        await asyncio.gather(*sessions, return_exceptions=True)

    server = loop.run_until_complete(loop.create_server(protocol, "127.0.0.1", 0))
    mailbox.port = server.sockets[0].getsockname()[1]
    thread = threading.Thread(target=loop.run_forever, daemon=True)
    thread.start()
    yield mailbox
    asyncio.run_coroutine_threadsafe(stop(), loop).result(10)
    loop.call_soon_threadsafe(loop.stop)
    thread.join()
    loop.close()


@pytest.fixture
def fate(mailbox):
    return Judge(lambda: mailbox.delivered)


def send(port, host="127.0.0.1", password=None, timeout=10):
    with smtplib.SMTP(host, port, "test", timeout) as smtp:
        if password:
            smtp.login("me", password)
        return smtp.sendmail("me@example.com", ["ana@example.com", "bo@example.com"], "Hello")


@pytest.mark.parametrize(
    ("replies", "expected"),
    [
        ({}, "done"),
        ({"ana@example.com": "550 No"}, "done"),
        ({"ana@example.com": "550 No", "bo@example.com": "450 Later"}, "not_applied"),
        ({"bo@example.com": "421 Closing"}, "not_applied"),
        ({"MAIL": "553 No"}, "not_applied"),
        ({"DATA": "554 Spam"}, "not_applied"),
        ({"DATA": "451 Later"}, "not_applied"),
        ({"DATA": "251 Forwarded"}, "dirty"),
        ({"DATA": "queued"}, "dirty"),
        ({"DATA": "hang up"}, "dirty"),
        ({"QUIT": "554 No"}, "dirty"),
    ],
    ids=str,
)
def test_only_mail_that_was_refused_whole_is_not_applied(fate, mailbox, replies, expected):
    mailbox.replies = replies
    assert fate(send, mailbox.port) == expected
    assert mailbox.delivered == (expected != "not_applied")


def test_a_refused_login_is_not_applied(fate, mailbox):
    assert fate(send, mailbox.port, password="made-up") == "not_applied"
    assert isinstance(fate.got, smtplib.SMTPAuthenticationError)


def test_no_connection_is_not_applied(fate, closed_port, crowded):
    assert fate(send, closed_port) == "not_applied"
    assert fate(send, int(crowded.rpartition(":")[2]), timeout=0.05) == "not_applied"


def test_a_failed_look_up_is_not_applied(fate, unknown):
    assert fate(send, 25, "service.invalid") == "not_applied"


def test_lmtp_may_have_delivered_to_another_recipient(fate, mailbox):
    def deliver():
        with smtplib.LMTP("127.0.0.1", mailbox.port, "test") as lmtp:
            lmtp.ehlo_msg = "ehlo"  # which this server knows
            lmtp.sendmail("me@example.com", ["ana@example.com", "bo@example.com"], "Hello")

    mailbox.replies = {"DATA": "552 Full"}
    assert fate.despite_safe_errors(deliver) == "dirty"
