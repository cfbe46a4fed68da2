import snapguard
from snapguard import guard
from snapguard._views.timeline import timeline, timeline_text
from tests.cli.looking import post, posted
from tests.support import KILLED, python, script


def story(page):
    return [getattr(entry, "number", entry.kind) for entry in page.entries]


def test_it_tells_what_happened_in_order():
    agent = script("""
        @guard
        def inner(): die()
        @guard
        def outer(): inner()
        with snapguard.run("r", pins={"model": "m"}):
            outer()
    """)
    assert python(agent).returncode == KILLED
    journal = snapguard.connect()._journals.journal("r")
    assert story(timeline(journal)) == ["started", "pinned", 1, 2, "crashed"]
    with snapguard.run("r") as run:
        run.resolve(2, applied=True)
        post("ana")
        post("ana")
        run.restore(3)
        run.ledger.add(["host"])
        run.ledger.block("host", "down")
        run.ledger.lap()
        run.hold()

    page = timeline(journal)

    assert story(page)[4:] == [
        *("crashed", "resumed", "settled", 3, "reused", "restored"),
        *("ledger", "ledger", "held", "left"),
    ]
    outer, inner = page.entries[2:4]
    assert (outer.depth, inner.depth, inner.parent, inner.settled_by) == (0, 1, 1, "operator")
    assert [step.number for step in page.dirty] == [1]
    text = timeline_text(journal)
    assert "operator settled step 2: applied" in text
    assert "the first call was made in this process" in text
    assert "  inner" in text
    assert "\x1b" not in text


def test_an_undo_and_a_retry_name_their_step():
    outcomes = iter([OSError(), None])

    @guard(idempotent=True, undo=lambda step: None)
    def charge():
        if error := next(outcomes):
            raise error

    with snapguard.run("r") as run:
        try:
            charge()
        except OSError:
            charge()
        run.rollback(1)

    steps = timeline(snapguard.connect()._journals.journal("r")).entries[1:4]
    assert [(step.status, step.notes) for step in steps] == [
        ("undone", ["one effect with step 2"]),
        ("undone", ["attempt 2, after step 1"]),
        ("done", ["undoes step 2"]),
    ]


def test_a_page_reads_only_its_own_steps(monkeypatch):
    posted("r", *range(40))
    journal = snapguard.connect()._journals.journal("r")
    journal.read(lambda state: None)
    read, body = set(), journal.payload
    monkeypatch.setattr(journal, "payload", lambda seq, *row: read.add(seq) or body(seq, *row))

    assert story(timeline(journal, offset=20, limit=2)) == [20, 21]

    assert len(read) == 4
    assert story(timeline(journal, offset=-2)) == [40, "left"]
    assert story(timeline(journal, step=17, limit=5)) == [15, 16, 17, 18, 19]
    assert story(timeline(journal, offset=99)) == []
    assert timeline(journal, offset=-99, limit=1).offset == 0
    assert "40 earlier entries" in timeline_text(journal, last=2)
