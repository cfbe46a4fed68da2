"""Real kills of programs that refuse, wait out late effects, checkpoint and stream."""

import sys
import textwrap

import pytest

from snapguard.testing import SweepFailed, sweep
from tests.support import script

pytestmark = pytest.mark.slow
_START = """
import contextlib
from snapguard import Applied, NotApplied, Rejected, current_step

os.chdir(os.environ["SNAPGUARD_SWEEP_DIR"])
open("effects", "a").close()
SAFE = sys.argv[1] == "safe"

def made():
    return open("effects").read().split()

def is_first(name):
    return not os.path.exists(name) and not open(name, "w").close()
"""


def swept(source, effects, point=None, form="safe", **options):
    """What became of each point, by name."""
    program = [sys.executable, script(_START + textwrap.dedent(source)), form]

    def check(folder):
        return (folder / "effects").read_text().split() == effects

    try:
        report = sweep(program, check, point=point, jobs=2, **options)
    except SweepFailed as failure:
        if (report := failure.report) is None:
            raise
    return {result.point: result for result in report.points}


def both_forms(source, effects, point):
    """The outcomes at one point, of the safe form and of the unsafe."""
    results = [swept(source, effects, point, form)[point] for form in ("safe", "unsafe")]
    assert "check returned False" in results[1].reason
    return tuple(result.outcome for result in results)


def is_judged(result):
    assert result.outcome == "dirty", result
    return "the check passes" in result.reason


def test_a_rejection_that_follows_an_effect_is_reported():
    source = """
        @guard
        def book():
            effect("room")
            if SAFE:
                current_step().checkpoint("room")
            raise Rejected("no flight")

        with snapguard.run("r"), contextlib.suppress(Rejected, snapguard.DirtyStep):
            book()
    """
    assert both_forms(source, ["room"], "after-outcome:book:1") == ("resumed", "failed")


def test_a_rejection_is_settled_as_not_applied():
    source = """
        @guard
        def send():
            if is_first("busy"):
                raise Rejected("busy")
            effect("sent")

        with snapguard.run("r"):
            try:
                send()
            except Rejected:
                send()
    """
    (result,) = swept(source, ["sent"], "before-outcome:send:1").values()
    assert is_judged(result)


RETURNS_ITS_ERROR = """
    @guard(outcome=lambda reply: reply)
    def send():
        if is_first("busy"):
            {first}
        effect("sent")
        return "done"

    with snapguard.run("r") as run:
        if send() != "done":
            if run.step(1).status == "dirty":
                run.resolve(1, False)
            send()
"""


@pytest.mark.parametrize(
    ("first", "judged"),
    [
        ("return 'not_applied'", True),
        ("return 'dirty'", False),
        ("current_step().checkpoint(1); return 'not_applied'", False),
    ],
)
def test_a_body_that_returned_a_failure_is_not_settled_as_done(first, judged):
    source = RETURNS_ITS_ERROR.format(first=first)
    (result,) = swept(source, ["sent"], "after-body:send:1").values()
    assert is_judged(result) == judged


def test_an_outcome_that_takes_a_failure_for_nothing_is_reported():
    source = """
        fate = "dirty" if SAFE else "not_applied"

        @guard(outcome=lambda code: fate, reconcile=lambda step: Applied(200))
        def send():
            effect("sent")
            return 504

        with snapguard.run("r"):
            send()
    """
    assert both_forms(source, ["sent"], "after-outcome:send:1") == ("resumed", "failed")


def test_a_command_that_failed_is_not_settled_as_done_under_auto():
    source = """
        import subprocess

        with snapguard.run("r"):
            guard(lambda: subprocess.run(["false"]), name="deploy", outcome="auto")()
    """
    (result,) = swept(source, [], "after-body:deploy:1").values()
    assert not is_judged(result)


def test_a_key_that_is_spelled_anew_needs_a_loose_match():
    source = """
        @guard(match="loose" if SAFE else "exact")
        def send(to):
            effect("sent")

        with snapguard.run("r"):
            send("ana" if is_first("start") else " Ana")
    """
    assert both_forms(source, ["sent"], "after-outcome:send:1") == ("resumed", "failed")


# The search shows an effect only from the second look on.
LAGGING = """
    def look(step):
        return NotApplied() if is_first("look") or not made() else Applied(None)

    @guard(reconcile=look, settle_after=60 if SAFE else None)
    def send():
        effect("sent")

    with snapguard.run("r"):
        send()
"""


def test_a_search_that_lags_needs_a_window():
    assert both_forms(LAGGING, ["sent"], "after-body:send:1") == ("resumed", "failed")


@pytest.mark.parametrize("when", ["before", "after"])
def test_the_recovery_can_be_killed_as_it_opens_a_window(when):
    (result,) = swept(LAGGING, ["sent"], f"after-body:send:1+{when}-clock:1").values()
    assert result.outcome == "resumed"
    assert result.description.endswith(f"while recovering, {when} writing clock record 1")


def test_a_program_that_is_told_to_come_back_later_has_stopped_for_a_decision():
    source = """
        @guard(reconcile=lambda step: NotApplied(), settle_after=600, timeout=1.5)
        def send():
            current_step().checkpoint("connected")
            effect("sent")

        with snapguard.run("r"), contextlib.suppress(snapguard.DirtyStep):
            send()
    """
    (result,) = swept(source, ["sent"], "after-checkpoint:send:1").values()
    assert not is_judged(result)


def test_a_provider_that_has_forgotten_the_key_needs_idempotent_for():
    source = """
        # No restart is this quick, so the provider never knows a key again.
        @guard(**({"idempotent_for": 0.001} if SAFE else {"idempotent": True}))
        def charge():
            effect("charged")

        with snapguard.run("r"):
            charge()
    """
    assert both_forms(source, ["charged"], "after-body:charge:1") == ("dirty", "failed")


JOB = """
    @guard(idempotent=True)
    def upload():
        step = current_step()
        for row in range(step.progress or 0, 2):
            if not (SAFE and str(row) in made()):
                effect(row)
            step.checkpoint(row + 1)

    with snapguard.run("r"):
        upload()
"""


def test_work_since_the_last_checkpoint_must_be_idempotent():
    assert both_forms(JOB, ["0", "1"], "before-checkpoint:upload:2") == ("resumed", "failed")


def test_work_before_the_last_checkpoint_is_not_done_again():
    (result,) = swept(JOB, ["0", "1"], "after-checkpoint:upload:2", "unsafe").values()
    assert (result.outcome, result.description) == ("resumed", "after checkpoint 2 of upload")


STREAM = """
    @guard(idempotent=True)
    {prefix}def rows():
        for row in "ab":
            if not (SAFE and row in made()):
                effect(row)
            yield row
        current_step().checkpoint("all")

    async def main():
        with snapguard.run("r"):
            assert [row {prefix}for row in rows()] == ["a", "b"]

    asyncio.run(main())
"""


def test_a_stream_resumes_from_every_point_and_its_items_and_checkpoints_are_points():
    results = swept(STREAM.format(prefix=""), ["a", "b"])
    inside = ["after-item:rows:1", "after-item:rows:2", "before-checkpoint:rows:1"]
    assert list(results)[5:10] == [*inside, "after-checkpoint:rows:1", "after-body:rows:1"]
    assert {result.outcome for result in results.values()} == {"resumed"}


def test_a_stream_that_starts_over_is_reported():
    source = STREAM.format(prefix="async ")
    assert both_forms(source, ["a", "b"], "after-item:rows:1") == ("resumed", "failed")


def test_a_stream_is_settled_with_its_items_as_they_were_yielded():
    source = """
        @guard
        def pages():
            effect("read")
            page = [0]
            for page[0] in (1, 2):
                yield page

        with snapguard.run("r"):
            assert [page[0] for page in pages()] == [1, 2]
    """
    (result,) = swept(source, ["read"], "after-body:pages:1").values()
    assert is_judged(result)
