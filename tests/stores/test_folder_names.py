"""SQLite is given a run's path as a URI, in which some characters have a meaning."""

import os

import pytest

import snapguard


@pytest.mark.parametrize("name", ["my runs", "a?mode=ro", "a#b", "a%41", "données"])
def test_a_store_works_in_a_folder_of_any_name(name, tmp_path):
    (parent := tmp_path / "stores").mkdir()
    sent = []
    send = snapguard.guard(lambda to: sent.append(to), name="send")
    for _ in range(2):
        with snapguard.run("r", store=parent / name):
            send("ana")
    assert (sent, os.listdir(parent)) == (["ana"], [name])
