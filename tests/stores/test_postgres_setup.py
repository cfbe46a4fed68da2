"""URLs, roles, the schema and damage to it."""

import logging
import threading
import traceback
from concurrent.futures import ThreadPoolExecutor

import pytest

import snapguard
from snapguard import CorruptStore, StoreUnavailable, guard
from snapguard._os import processes
from tests.cluster import PASSWORD, USER, sql
from tests.stores.rows import HEADER, backend_at, new_log, row

pytest.importorskip("psycopg", reason="psycopg is not installed (the `postgres` extra)")


@guard
def double(number):
    return number * 2


def everything_in(error):
    assert error.__cause__ is None
    assert error.__context__ is None
    return "".join(traceback.format_exception(error)) + repr(error)


@pytest.mark.parametrize(
    ("given", "shown"),
    [
        ("postgresql://me:hunter2@db:5432/app", "postgresql://me@db:5432/app"),
        ("postgres://:hunter2@db", "postgres://db"),
        ("postgresql://me:hun%40ter:#?2@db/app\n", "postgresql://me@db/app"),
        ("postgresql://me:hunter2@[::1]:1,db:2/app", "postgresql://me@[::1]:1,db:2/app"),
        ("postgresql://db/app?password=hun@ter&user=me@x", "postgresql://db/app?user=me@x"),
        ("postgresql://db?pass%77ord=hunter2&sslpassword=hunter2", "postgresql://db"),
        ("postgresql:///app?host=/some/folder", "postgresql:///app?host=/some/folder"),
    ],
)
def test_a_location_is_the_url_without_its_secrets(given, shown):
    store = snapguard.connect(given)  # nothing is contacted until it is used
    assert (store.location, store._journals.backend.where("run")) == (shown, shown)
    assert "hun" not in repr(store) + repr(vars(store._journals.backend._server.pool))


@pytest.mark.parametrize(
    "rest",
    [
        "me:x@hunter2@db/app",
        "me:hunter2/x@db/app",
        "me:12/hunter2@db/app",
        "me:x@y/hunter2@db/app",
        "me:hunter2/app",
        "me%3Ahunter2@db/app",
        "me:hunter2%zz@db/app",
        "me:hunter2%00@db/app",
        "me:hunter2%ff@db/app",
        "me:hunter2\ud800@db/app",
        "me:hunter2\0@db/app",
        "me:hunter2@[::1/app",
        "me:hunter2@db/app?nonsense=1",
        "db/app?password=x&hunter2",
        "db/app?PASSWORD=hunter2",
        "db/app&password=hunter2",
        "db/app?sslmode=require;password=hunter2",
        "db?password=x@hunter2",
        "db:5432?password=x@hunter2",
    ],
)
def test_a_malformed_url_is_refused_without_being_quoted(rest):
    with pytest.raises(snapguard.UsageError, match="percent-encode") as refusal:
        snapguard.connect(f"postgresql://{rest}")
    assert "hunter2" not in everything_in(refusal.value)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        (PASSWORD, PASSWORD + "x", "password authentication failed"),
        (f":{PASSWORD}", "", "no password supplied"),
        ("/store", "/absent", "does not exist"),
    ],
)
def test_a_lasting_refusal_is_not_waited_out(url, monkeypatch, caplog, old, new, cause):
    monkeypatch.setenv("SNAPGUARD_STORE_TIMEOUT", "1000")  # past the test's own limit
    caplog.set_level(logging.DEBUG)
    with pytest.raises(StoreUnavailable, match=cause) as refusal:
        snapguard.inspect("run", url.replace(old, new))
    assert PASSWORD not in everything_in(refusal.value) + caplog.text


def test_calls_add_nothing_to_the_programs_log(url, caplog):
    caplog.set_level(logging.INFO)
    with snapguard.run("run"):
        double(1)
    assert [record for record in caplog.records if "psycopg" in record.name] == []


def test_no_master_key_is_invented(url, monkeypatch, tmp_path):
    monkeypatch.delenv("SNAPGUARD_KEY")
    with pytest.raises(snapguard.KeyUnavailable), snapguard.run("run"):
        pass
    assert list(tmp_path.iterdir()) == []
    assert not backend_at(url).exists()


@pytest.mark.parametrize("isolation", ["read committed", "serializable"])
def test_many_can_make_the_schema_at_once(url, isolation):
    sql(url, f"ALTER DATABASE {url.split('/')[-1]} SET default_transaction_isolation='{isolation}'")
    backends = [backend_at(f"{url}?application_name={number}") for number in range(6)]
    together = threading.Barrier(len(backends))

    def first_use(backend):
        assert not backend.exists()
        together.wait()
        made = backend.create("run", HEADER, [row(1)], 1.0)
        backend.close()
        return made

    with ThreadPoolExecutor(len(backends)) as threads:
        assert sum(threads.map(first_use, backends)) == 1
    tables = "SELECT DISTINCT schemaname FROM pg_stat_user_tables"
    assert sql(url, tables) == [("snapguard",)]


@pytest.fixture
def agent(url):
    """A role with no rights, and its URL."""
    role = f"agent_{url.split('/')[-1]}"
    sql(url, f"CREATE ROLE {role} LOGIN PASSWORD '{PASSWORD}'")
    agent_url = url.replace(f"//{USER}:", f"//{role}:")
    yield role, agent_url
    backend_at(agent_url).close()


def test_a_role_without_ddl_rights_works_once_an_admin_has_prepared(url, agent):
    role, agent_url = agent
    for _ in ("no schema", "no grants"):
        with pytest.raises(StoreUnavailable, match="snapguard init"):
            new_log(backend_at(agent_url))
        backend_at(url).prepare()
    sql(url, f"GRANT USAGE ON SCHEMA snapguard TO {role}")
    sql(url, f"GRANT SELECT ON ALL TABLES IN SCHEMA snapguard TO {role}")
    with snapguard.run("run"):
        double(1)
    assert snapguard.inspect("run", agent_url).step(1).result == 2
    sql(url, f"GRANT INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA snapguard TO {role}")
    with snapguard.run("other", store=agent_url):
        assert double(2) == 4
    log = backend_at(agent_url).open("other")
    assert log.replace_with_tombstone(log.end(), 1.0)


def test_a_role_that_owns_only_an_empty_schema_fills_it(url, agent):
    sql(url, f"CREATE SCHEMA snapguard AUTHORIZATION {agent[0]}")
    with snapguard.run("run", store=agent[1]):
        assert double(1) == 2


def test_newer_tables_are_refused(url):
    backend = backend_at(url)
    new_log(backend)
    sql(url, "UPDATE snapguard.version SET version = 2")
    for use in (backend.prepare, backend.listing, lambda: backend.open("run")):
        with pytest.raises(snapguard.NewerFormat, match="Upgrade"):
            use()


@pytest.mark.parametrize(
    "damage",
    [
        "DELETE FROM snapguard.records WHERE position > 2",
        "DELETE FROM snapguard.records WHERE position = 3",
        "DELETE FROM snapguard.records",
        "UPDATE snapguard.records SET head = head || 'x' WHERE position = 3",
        "UPDATE snapguard.runs SET position = 2",
        "DELETE FROM snapguard.runs",
        "DELETE FROM snapguard.version",
        "DROP TABLE snapguard.runs",
        "DROP TABLE snapguard.records",
        "DROP TABLE snapguard.version",
    ],
)
def test_damage_never_makes_a_finished_call_look_new(url, damage):
    with snapguard.run("run"):
        double(1)
    sql(url, damage)
    with pytest.raises(CorruptStore), snapguard.run("run"):
        pass


@pytest.mark.parametrize(
    "damage",
    [
        "DELETE FROM snapguard.records WHERE position > 2",
        "TRUNCATE snapguard.runs, snapguard.records",
        "DROP SCHEMA snapguard CASCADE",
    ],
)
def test_no_body_starts_after_records_vanish_under_the_owner(url, damage):
    ran = []
    with pytest.raises(CorruptStore), snapguard.run("run"):
        double(1)
        sql(url, damage)
        guard(lambda: ran.append(1), name="next")()
    assert ran == []


def test_a_run_with_a_damaged_id_is_still_listed(url):
    new_log(backend_at(url))
    sql(url, r"UPDATE snapguard.runs SET id = '\xff'")
    [(key,)] = sql(url, "SELECT key FROM snapguard.runs")
    assert [found.run_id for found in backend_at(url).listing()] == [key.hex]


def test_a_listing_goes_on_past_one_page(url, monkeypatch):
    monkeypatch.setattr("snapguard._stores.postgres.backend._PAGE", 2)
    for run_id in "abcde":
        new_log(backend_at(url), run_id)
    assert sorted(found.run_id for found in backend_at(url).listing()) == [*"abcde"]


@pytest.mark.parametrize(("default", "used"), [("off", "on"), ("remote_apply", "remote_apply")])
def test_commits_are_synced_whatever_the_default(url, default, used):
    sql(url, f"ALTER DATABASE {url.split('/')[-1]} SET synchronous_commit = {default}")
    backend = backend_at(url)
    backend.prepare()
    watch = """CREATE CONSTRAINT TRIGGER watch AFTER INSERT OR UPDATE OR DELETE ON snapguard.{}
        INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION note();"""
    sql(
        url,
        """CREATE TABLE seen (setting text);
        CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
            INSERT INTO seen VALUES (current_setting('synchronous_commit')); RETURN NULL;
        END $$;"""
        + watch.format("runs")
        + watch.format("leases"),
    )
    log = new_log(backend)
    log.lease.acquire(processes.new_owner())
    log.append([row(2)], log.end(), 2.0)
    log.swap_header(HEADER, HEADER._replace(wrapped_key=b"other"))
    log.lease.release()
    log.replace_with_tombstone(log.end(), 3.0)
    backend.forget("run")
    assert sql(url, "SELECT setting FROM seen") == [(used,)] * 7


def test_a_direct_connection_plans_an_append_once_and_on_the_indexes(url):
    log = new_log(backend := backend_at(url))
    sql(url, "ANALYZE")  # tables this small invite a scan
    for seq in range(2, 22):
        assert log.append([row(seq)], log.end(), 2.0)
    ask = backend._server.ask
    [(planned, reused)] = ask(b"SELECT custom_plans, generic_plans FROM pg_prepared_statements")
    assert (planned, reused) == (5, 15)
    values = f"'{'0' * 32}', 1, '', 1, '', '', ''"
    assert "Seq Scan" not in str(ask(f'EXPLAIN EXECUTE "snapguard.append_one"({values})'.encode()))


def test_the_connect_timeout_of_the_environment_counts(url, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(StoreUnavailable, match="soon"):
        patch.setenv("PGCONNECT_TIMEOUT", "soon")
        backend_at(url).exists()
