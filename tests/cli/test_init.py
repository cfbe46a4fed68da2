import os
from pathlib import Path

import snapguard
from tests.cli.looking import data, posted, snap
from tests.support import KEY, OTHER_KEY, cli


def test_it_makes_a_store_and_a_key_with_nothing_set(monkeypatch):
    monkeypatch.delenv("SNAPGUARD_STORE")
    monkeypatch.delenv("SNAPGUARD_KEY")
    assert "snapguard init" in snap("runs", code=1).stderr
    assert not Path(".snapguard").exists()

    made = cli("init")

    key_file = snapguard.connect()._journals.keyring().managed_file
    assert made.returncode == 0
    assert str(key_file) in made.stdout
    assert key_file.read_text().strip() not in made.stdout + made.stderr
    assert "No store was named" not in made.stderr
    assert data("runs")["store"] == os.path.abspath(".snapguard")


def test_it_leaves_no_run_and_changes_nothing_the_second_time(any_store):
    assert data("init")["created"]
    backend = snapguard.connect()._journals.backend
    assert (backend.listing(), backend.tombstones()) == ([], {})
    posted("kept", "ana")

    again = snap("init")

    assert "already there, with 1 run" in again.stdout
    assert KEY not in again.output
    assert [run["id"] for run in data("runs")["runs"]] == ["kept"]


def test_a_store_that_cannot_be_written_fails(tmp_path):
    (tmp_path / "file").write_text("mine")
    assert "cannot be used" in snap("init", "--store", tmp_path / "file", code=1).stderr
    assert (tmp_path / "file").read_text() == "mine"


def test_a_bad_key_makes_no_store(store, monkeypatch):
    monkeypatch.setenv("SNAPGUARD_KEY", "short")
    assert "base64" in snap("init", code=1).stderr
    assert not store.exists()


def test_it_warns_when_the_key_does_not_open_what_is_there(monkeypatch):
    posted("old", "ana")
    monkeypatch.setenv("SNAPGUARD_KEY", OTHER_KEY)
    assert "needs the master key" in snap("init").stderr
