"""Every example under real SIGKILLs, with effects counted by the mailbox or the service."""

from random import Random

import pytest
from standins.fleet import Fleet
from standins.server import serve

import snapguard
from tests.examples.killing import kill_repeatedly, sweep_example
from tests.examples.scenarios import SCENARIOS, addresses, hosts


@pytest.mark.slow
def test_200_leads_get_one_mail_each_through_50_kills(tmp_path):
    followups = SCENARIOS["followups"]
    tally = kill_repeatedly(followups, tmp_path, 200, kills=50, random=Random(1))

    assert tally.faults == []
    assert tally.kills == 50
    assert tally.mid_call >= 10
    assert sorted(to for to, _ in followups.effects(tmp_path)) == sorted(addresses(200))


@pytest.mark.slow
def test_a_wave_of_500_hosts_agrees_with_the_service_through_30_kills(tmp_path):
    # This service outlives the agent, so requests are still waiting in it at each kill.
    fleet = Fleet(tmp_path / "example-output" / "fleet.jsonl")
    with serve(fleet) as url:
        tally = kill_repeatedly(
            SCENARIOS["patch_wave"], tmp_path, 500, 30, Random(2), ["--url", url]
        )

    assert tally.faults == []
    assert tally.kills == 30
    assert tally.mid_call >= 10
    assert fleet.counts() == {host: {"drain": 1, "patch": 1, "reboot": 1} for host in hosts(500)}
    ledger = snapguard.inspect("patch-wave").ledger
    assert [entry.target for entry in ledger.entries("passed")] == hosts(500)
    assert tally.output.endswith("Ledger: 500 passed, 0 blocked.\nService: 500 patches.\n")


@pytest.mark.parametrize("name", SCENARIOS)
@pytest.mark.slow
def test_a_sample_of_each_sweep_resumes(name):
    points = 1 if name == "loop" else 2  # the loop starts a dozen processes a time
    report = sweep_example(name, sample=points, seed=5)
    assert report.counts["resumed"] == points < report.found


@pytest.mark.parametrize(
    ("done", "fault"),
    [
        (["drain", "patch", "patch", "reboot"], "duplicated: ('web-001', 'patch')"),
        (["drain", "reboot"], "lost: ('web-001', 'patch')"),
        (["patch", "drain", "reboot"], "out of order"),
    ],
)
def test_the_count_of_effects_sees_a_fault(tmp_path, done, fault):
    fleet = Fleet(tmp_path / "example-output" / "fleet.jsonl")
    for action in done:
        fleet.answer("POST", "/jobs", {}, {"id": "same", "host": "web-001", "action": action})
    assert SCENARIOS["patch_wave"].faults(tmp_path, 1) == [fault]
