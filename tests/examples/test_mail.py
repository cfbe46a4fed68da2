"""followups.py and sequence.py, against real SMTP servers."""

import asyncio
import email
import subprocess
import threading
from pathlib import Path

import pytest
from aiosmtpd.handlers import Mailbox
from standins import smtp

import snapguard
from tests.examples.killing import run
from tests.examples.scenarios import EXAMPLES, example, mails

MAILBOX = Path("example-output/mailbox")


def leads(text):
    Path("leads.csv").write_text(text)
    return "leads.csv"


def test_the_sample_gets_one_mail_each_however_often_it_is_run(tmp_path):
    for _ in range(2):
        done = run(example("followups.py", EXAMPLES / "leads.csv"), tmp_path)
        assert done.returncode == 0, done.stderr
    names = ["ana", "ben", "chloe", "dev", "eun"]
    assert [to for to, _ in mails(MAILBOX)] == [f"{name}@example.com" for name in names]
    sent = {email.message_from_bytes(p.read_bytes())["Message-ID"] for p in MAILBOX.glob("new/*")}
    steps = snapguard.inspect("followups").steps()
    assert sent == {f"<{step.idempotency_key}@example.com>" for step in steps}


def test_a_name_cannot_add_a_header_or_a_recipient(tmp_path):
    file = leads('email,name\na@example.com,"Al\r\nBcc: b@example.com\r\n.\r\n=?utf-8?q?=0A?="\n')
    assert run(example("followups.py", file), tmp_path).returncode == 0
    [message] = [email.message_from_bytes(path.read_bytes()) for path in MAILBOX.glob("new/*")]
    assert (message["X-RcptTo"], message["Bcc"]) == ("a@example.com", None)
    assert b"Hello Al Bcc: b@example.com . =?utf-8?q?=0A?=," in message.get_payload(decode=True)


def test_a_lead_on_step_4_gets_neither_step_1_nor_step_6(tmp_path):
    # Of the two mails that are left, one is sent before the context goes.
    done = run(example("sequence.py", leads("email,step\nana@example.com,3\n")), tmp_path)

    assert done.returncode == 0, done.stderr
    assert '"ana@example.com": next position 5' in done.stdout
    first, sixth = done.stdout.split("It asks for mail ")[1:]
    assert first.startswith("1 to ana@example.com, who has had 4:\n  AlreadyDone")
    assert sixth.startswith("6 to ana@example.com, who has had 4:\n  OutOfOrder")
    assert "next position is 5" in sixth
    assert [subject[-5:] for _, subject in mails(MAILBOX)] == ["(4/5)", "(5/5)"]


def test_step_1_in_other_words_is_answered_from_the_record(tmp_path):
    done = run(example("sequence.py", leads("email\nana@example.com\n")), tmp_path)
    first = snapguard.inspect("sequence").step(1)
    assert f"already sent as {first.result}" in done.stdout
    assert [subject[-5:] for _, subject in mails(MAILBOX)] == [f"({n}/5)" for n in range(1, 6)]


def named(server, *more):
    return ["--smtp", "{}:{}".format(*server), "--mailbox", MAILBOX, *more]


def test_a_sequence_does_not_advance_on_mail_that_never_arrived(tmp_path):
    class Forgetful(Mailbox):
        def handle_message(self, message):
            if "(2/5)" not in message["Subject"]:
                super().handle_message(message)

    with smtp.serve(MAILBOX, Forgetful) as server:
        options = named(server, "--delivers-within", 0)
        done = run(example("sequence.py", leads("email\na@example.com\n"), *options), tmp_path)
    assert done.returncode == 1
    assert "verify did not confirm" in done.stderr
    assert snapguard.inspect("sequence").ledger["a@example.com"].position == 1
    assert mails(MAILBOX) == [("a@example.com", "Hello (1/5)")]


@pytest.mark.parametrize("is_delivered", [True, False])
@pytest.mark.slow
def test_a_message_that_the_server_is_still_accepting_is_not_sent_again(tmp_path, is_delivered):
    received, queue = threading.Event(), []

    class Slow(Mailbox):
        async def handle_DATA(self, server, session, envelope):
            if received.is_set():
                return await super().handle_DATA(server, session, envelope)
            message = self.prepare_message(session, envelope)
            queue.append(lambda: self.handle_message(message))
            received.set()
            return await asyncio.Future()  # no reply, for as long as the client lives

    with smtp.serve(MAILBOX, Slow) as server:
        command = example("followups.py", leads("email\na@example.com\n"), *named(server))
        with subprocess.Popen(command) as agent:
            assert received.wait(200)
            agent.kill()

        undecided = run(command, tmp_path)
        assert undecided.returncode == 1
        assert "snapguard resolve followups 1" in undecided.stderr
        assert mails(MAILBOX) == []

        if is_delivered:
            queue.pop()()
        decided = run(command if is_delivered else [*command, "--delivers-within", "0"], tmp_path)
    assert decided.returncode == 0, decided.stderr
    assert mails(MAILBOX) == [("a@example.com", "Following up")]
    assert len(snapguard.inspect("followups").steps()) == (1 if is_delivered else 2)


@pytest.mark.parametrize(
    ("script", "reply"), [("sequence.py", "250 queued"), ("followups.py", None)]
)
@pytest.mark.slow
def test_mail_that_shows_late_is_waited_for(tmp_path, script, reply):
    class Lagging(Mailbox):
        async def handle_DATA(self, server, session, envelope):
            message = self.prepare_message(session, envelope)
            asyncio.get_running_loop().call_later(1.5, self.handle_message, message)
            if reply is None:
                server.transport.abort()
            return reply or "451 unheard"

    with smtp.serve(MAILBOX, Lagging) as server:
        file = leads("email,step\na@example.com,4\n")
        command = example(script, file, *named(server, "--delivers-within", 60))
        if reply is None:
            assert run(command, tmp_path).returncode == 1
        done = run(command, tmp_path)
    assert done.returncode == 0, done.stderr
    assert len(mails(MAILBOX)) == len(snapguard.inspect(Path(script).stem).steps()) == 1


def test_a_refused_address_does_not_stop_the_others(tmp_path):
    class Picky(Mailbox):
        async def handle_RCPT(self, server, session, envelope, address, options):
            if address.startswith("gone"):
                return "550 no such user"
            envelope.rcpt_tos.append(address)
            return "250 OK"

    file = leads("email\ngone@example.com\nb@example.com\n")
    with smtp.serve(MAILBOX, Picky) as server:
        done = run(example("followups.py", file, *named(server)), tmp_path)
    assert (done.returncode, "no such user" in done.stderr) == (1, True)
    assert [to for to, _ in mails(MAILBOX)] == ["b@example.com"]
    assert snapguard.inspect("followups").step(1).status == "not_applied"

    elsewhere = run(example("followups.py", file, "--mailbox", "other"), tmp_path)
    assert (elsewhere.returncode, "mailbox" in elsewhere.stderr) == (1, True)
    assert mails(Path("other")) == []
