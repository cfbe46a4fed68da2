"""What AWS's services for credentials return, as it is shown and exported."""

import datetime as dt
from pathlib import Path

from dateutil.tz import tzutc

import snapguard
from tests.support import cli

MOMENT = dt.datetime(2030, 1, 1, tzinfo=tzutc())
REPLY = {
    "Credentials": {"SecretAccessKey": "made-up-Zq81", "Expiration": MOMENT},
    "SecretString": "made-up-Zq82",
    "Parameters": [
        {"Name": "/app/db", "Type": "SecureString", "Value": "made-up-Zq83"},
        {"Name": "DB_PASSWORD", "Type": "String", "Value": "made-up-Zq84"},
        {"Name": "/app/region", "Type": "String", "Value": "emea"},
    ],
}


def test_secrets_are_kept_but_hidden_and_spoil_no_other_value():
    fetch = snapguard.guard(lambda: REPLY, name="fetch")
    archive = snapguard.guard(lambda modified: modified, name="archive")
    for _ in range(2):
        with snapguard.run("r"):
            assert (fetch(), archive(MOMENT)) == (REPLY, MOMENT)
    snapguard.connect().export_run("r", "r.json", fixture=True)
    for text in (cli("show", "r", 1).stdout, Path("r.json").read_text()):
        assert "made-up" not in text and "emea" in text
    with snapguard.replay("r.json"):
        assert archive(MOMENT) == MOMENT
