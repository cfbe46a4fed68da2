"""Real kills while the index is being written."""

import random
import sys

import pytest

import snapguard
from snapguard.testing import sweep
from tests.journal.indexed import EAGER, assert_is_indexed_and_true, root_of
from tests.proof.effort import SCALE, SEED, tally
from tests.support import KILLED, effects, python, script, start

pytestmark = pytest.mark.slow

AGENT = """
os.chdir(os.environ.get("SNAPGUARD_SWEEP_DIR", "."))

def look(step):
    with open("effects", "a+") as file:
        file.seek(0)
        is_there = step.args["lead"] in file.read().split()
    return snapguard.Applied(step.args["lead"]) if is_there else snapguard.NotApplied()

@guard(reconcile=look, target="lead")
def send(lead):
    effect(lead)
    return lead

leads = list(map(str, range(int(sys.argv[1]))))
with snapguard.run("r", max_attempts=1000, wait=100) as run:
    run.ledger.add(leads)
    assert list(map(send, leads)) == leads
assert (report := snapguard.connect().check()).ok, report
"""


def test_the_sweep_kills_before_and_after_each_write_of_the_index(tmp_path):
    def each_once(folder):
        return (folder / "effects").read_text().split() == ["0", "1"]

    program = [sys.executable, str(tmp_path / script(EAGER + AGENT)), "2"]
    report = sweep(program, each_once, jobs=2)
    points = {result.point for result in report.points if result.outcome == "resumed"}
    assert {f"{when}-index:{n}" for when in ("before", "after") for n in (1, 2)} <= points


# Dies at the given statement of a write, the first of which begins it and the last commits it.
AT_A_STATEMENT = """
from snapguard._journal import probes
from snapguard._stores.folder.database import Database
from snapguard._stores.postgres.pool import Link

class Killer(probes.Probe):
    left, is_writing = int(sys.argv[2]), False

    def around_index(self, when, run_id):
        self.is_writing = when == "before"
        if when == "after":
            sys.exit(3)

    def statement(self, *_):
        self.left -= self.is_writing
        if not self.left:
            die()

def connect(self, *options):
    connection = real_connect(self, *options)
    connection.set_trace_callback(killer.statement)
    return connection

probes.installed.append(killer := Killer())
real_connect, real_ask = Database._connect, Link.ask
Database._connect, Link.ask = connect, lambda *given: killer.statement() or real_ask(*given)
"""


def test_a_kill_at_any_statement_of_a_write_leaves_the_index_as_it_was(any_store):
    pytest.importorskip("psycopg")
    agent, dying = script(EAGER + AGENT), script(EAGER + AT_A_STATEMENT + AGENT, "dying.py")
    assert python(agent, 12).returncode == 0
    kills = 0
    for statement in (3, 4, 5, 6, 7):
        root = root_of()
        code = python(dying, 20, statement).returncode
        assert (code, root_of() == root) in ((KILLED, True), (3, False))
        assert snapguard.connect().check().ok
        kills += code == KILLED
    assert kills >= 4
    assert python(agent, 20).returncode == 0
    assert effects() == list(map(str, range(20)))


ANNOUNCING = """
from snapguard._journal import probes

class Announcer(probes.Probe):
    def around_index(self, when, run_id):
        print(when, flush=True)

probes.installed.append(Announcer())
"""


def test_kills_at_random_moments_repeat_nothing(any_store, eager_index):
    agent, dice, count = script(EAGER + ANNOUNCING + AGENT), random.Random(SEED), 120 * SCALE
    for _ in range(8 * SCALE):
        with start(agent, count) as process:
            for _ in range(dice.randrange(8) * 2 + 1):
                assert process.stdout.readline()
            sum(range(dice.randrange(20_000)))  # the kill lands at no fixed place
            process.kill()
            said = process.stdout.read().split()
        tally["kills"] += process.returncode == KILLED
        tally["kills inside a write of the index"] += said[-1:] in ([], ["before"])
        assert snapguard.connect().check().ok
    assert tally["kills"] and python(agent, count).returncode == 0
    assert effects() == list(map(str, range(count)))
    assert_is_indexed_and_true()
