import shutil
from pathlib import Path

import pytest

import snapguard
from tests.examples.killing import run
from tests.examples.scenarios import SCENARIOS, UNITS

LOOP = SCENARIOS["loop"]


@pytest.mark.slow
def test_five_units_stopped_after_two_go_on_at_the_third(tmp_path):
    command = LOOP.command(tmp_path, 0)
    first = run([*command, "2"], tmp_path)
    assert first.returncode == 0, first.stderr
    assert LOOP.effects(tmp_path) == [(unit,) for unit in UNITS[:2]]
    before = snapguard.inspect("nightly").ledger.entries("passed")

    second = run(command, tmp_path)
    assert second.returncode == 0, second.stderr
    assert LOOP.effects(tmp_path) == [(unit,) for unit in UNITS]
    nightly = snapguard.inspect("nightly")
    assert [step.target for step in nightly.steps()] == UNITS
    assert nightly.ledger.entries("passed")[:2] == before
    passed = Path("example-output/state.md").read_text().split("## passed")[1].split("##")[0]
    assert [line.split()[1] for line in passed.strip().splitlines()] == UNITS


def test_a_unit_added_to_the_file_during_the_night_is_kept(tmp_path):
    *shell, script = LOOP.command(tmp_path, 0)
    (tmp_path / "standins").mkdir()
    for name in ("loop.sh", "state.md"):
        shutil.copy(Path(script).with_name(name), tmp_path)
    edit = "printf '## open\\n- late\\n' >> example-output/state.md"
    (tmp_path / "standins/worker.sh").write_text(edit)
    assert run([*shell, "loop.sh", "1"], tmp_path).returncode == 0
    assert "- late\n" in Path("example-output/state.md").read_text()
