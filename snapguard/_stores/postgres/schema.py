"""The tables, and making them."""

import hashlib

from snapguard._model.errors import CorruptStore, NewerFormat, StoreUnavailable
from snapguard._os.logs import log
from snapguard._stores.postgres.server import Server
from snapguard._stores.protocol import id_bytes

VERSION = 1

# Release 1.0 ignores this table, so it does not raise the version. Each role gets the rights on it
# that it has on the records.
_PAGES = """
CREATE TABLE snapguard.pages (
    run uuid NOT NULL,
    number bigint NOT NULL,
    reached bigint,
    bytes bigint,
    content bytea NOT NULL,
    PRIMARY KEY (run, number)
);
ALTER TABLE snapguard.pages ALTER content SET STORAGE EXTERNAL;
DECLARE granted record; BEGIN
FOR granted IN
    SELECT privilege_type, CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END AS who
    FROM pg_catalog.pg_class, aclexplode(coalesce(relacl, acldefault('r', relowner)))
    WHERE oid = 'snapguard.records'::regclass
LOOP
    EXECUTE format('GRANT %s ON snapguard.pages TO %s', granted.privilege_type, granted.who);
END LOOP;
END;
"""
_ADD_PAGES = f"DO $add$ BEGIN {_PAGES} PERFORM snapguard.durably(); END $add$".encode()
_HAS_PAGES = b"SELECT to_regclass('snapguard.pages') IS NOT NULL"

# A run's row holds the tip of its journal, which an append swaps, and becomes its tombstone.
# Leases have their own table, so that the heartbeat never waits for a writer. What calls
# run are procedures: the server keeps their plans, which needs no session behind PgBouncer.
# They are held to the index, because a plan made for small tables outlives their growth.
_CREATE = f"""
DO $create$ BEGIN
IF NOT EXISTS (SELECT FROM pg_catalog.pg_namespace WHERE nspname = 'snapguard') THEN
    CREATE SCHEMA snapguard;
END IF;

CREATE TABLE snapguard.version (version bigint PRIMARY KEY);
INSERT INTO snapguard.version VALUES ({VERSION});

CREATE TABLE snapguard.runs (
    key uuid PRIMARY KEY,
    maker bigint NOT NULL,
    format bigint NOT NULL,
    position bigint NOT NULL,
    updated_at float8 NOT NULL,
    dirty bigint NOT NULL DEFAULT 0,
    blocked bigint NOT NULL DEFAULT 0,
    turn bigint,
    turn_ends timestamptz,
    entered boolean NOT NULL DEFAULT false,
    pruned boolean NOT NULL DEFAULT false,
    id bytea NOT NULL,
    tag bytea NOT NULL,
    key_id text NOT NULL,
    wrapped_key bytea NOT NULL
) WITH (fillfactor = 80);

CREATE TABLE snapguard.records (
    run uuid NOT NULL,
    position bigint NOT NULL,
    tag bytea NOT NULL,
    head bytea NOT NULL,
    body bytea NOT NULL,
    PRIMARY KEY (run, position)
);
ALTER TABLE snapguard.records ALTER head SET STORAGE EXTERNAL, ALTER body SET STORAGE EXTERNAL;

CREATE TABLE snapguard.leases (
    run uuid PRIMARY KEY,
    expires timestamptz NOT NULL,
    length interval NOT NULL,
    owner text NOT NULL
) WITH (fillfactor = 50);
{_PAGES}
CREATE FUNCTION snapguard.durably() RETURNS boolean LANGUAGE sql AS $$
    SELECT CASE WHEN current_setting('synchronous_commit') = 'off'
        THEN set_config('synchronous_commit', 'on', true) = 'on' ELSE true END
$$;

CREATE PROCEDURE snapguard.append(
    run_key uuid, after_position bigint, after_tag bytea, written_at float8, own_turn bigint,
    tags bytea[], heads bytea[], bodies bytea[], INOUT answer text
) LANGUAGE plpgsql SET enable_seqscan = off SET enable_bitmapscan = off AS $$
BEGIN
    answer := CASE WHEN snapguard.durably() THEN 'added' END;
    UPDATE snapguard.runs
    SET position = after_position + cardinality(tags), tag = tags[cardinality(tags)],
        updated_at = written_at, turn = NULL, turn_ends = NULL
    WHERE key = run_key AND position = after_position AND tag = after_tag
        AND (turn IS NULL OR turn = own_turn OR turn_ends < clock_timestamp())
        AND EXISTS (
            SELECT FROM snapguard.records
            WHERE run = run_key AND position = after_position AND tag = after_tag
        );
    IF FOUND THEN
        FOR number IN 1 .. cardinality(tags) LOOP
            INSERT INTO snapguard.records
            VALUES (run_key, after_position + number, tags[number], heads[number], bodies[number]);
        END LOOP;
    ELSE
        PERFORM FROM snapguard.runs JOIN snapguard.records USING (position, tag)
        WHERE key = run_key AND run = run_key AND position = after_position AND tag = after_tag;
        answer := CASE WHEN FOUND THEN 'wait' ELSE 'moved' END;
        -- The rows in the way may be the caller's own, from a commit that was cut off before a
        -- standby confirmed it. Locking is a write, so this answer waits for the standby too.
        PERFORM FROM snapguard.runs WHERE key = run_key AND answer = 'moved' FOR KEY SHARE;
    END IF;
END $$;

CREATE PROCEDURE snapguard.ending(
    run_key uuid, INOUT is_pruned boolean, INOUT reached bigint, INOUT tip bytea,
    INOUT last_position bigint, INOUT last_tag bytea
) LANGUAGE plpgsql SET enable_seqscan = off SET enable_bitmapscan = off AS $$
BEGIN
    SELECT pruned, runs.position, runs.tag, newest.position, newest.tag
    INTO is_pruned, reached, tip, last_position, last_tag
    FROM snapguard.runs LEFT JOIN (
        SELECT position, tag FROM snapguard.records WHERE run = run_key
        ORDER BY position DESC LIMIT 1
    ) AS newest ON true WHERE key = run_key;
END $$;

PERFORM snapguard.durably();
END $create$
""".encode()
_TABLES = b"""
SELECT tablename::text FROM pg_catalog.pg_tables
WHERE schemaname = 'snapguard' AND tablename IN ('version', 'runs', 'records', 'leases')
"""
_VERSION = b"SELECT max(version)::bigint FROM snapguard.version"


def run_key(run_id: str) -> bytes:
    """Of one size however long the id is, and the same for records that have lost their run."""
    return hashlib.sha256(id_bytes(run_id)).digest()[:16]


def exists(server: Server) -> bool:
    try:
        [(version,)] = server.ask(_VERSION)
    except CorruptStore:
        if not server.ask(_TABLES):
            return False
        # Either another process has just made them, or this raises again.
        [(version,)] = server.ask(_VERSION)
    if version is None or version < 1:
        raise server.damaged("its version is missing")
    if version > VERSION:
        raise NewerFormat(
            f"The store at {server.location} has tables of version {version}, and this release "
            f"knows version {VERSION}. Upgrade snapguard."
        )
    return True


def prepare(server: Server) -> None:
    if exists(server):
        return
    try:
        server.ask(_CREATE)
    except CorruptStore:
        # Of several that start at once, all but one wait for it and then fail on a taken name.
        if not exists(server):
            raise


def add_pages(server: Server) -> None:
    """To a store that 1.0 made. A role that may not do so can use the store as it is."""
    if not server.ask(_HAS_PAGES)[0][0]:
        try:
            server.ask(_ADD_PAGES)
        except (CorruptStore, StoreUnavailable) as error:
            if not server.ask(_HAS_PAGES)[0][0]:  # or another process was first
                log.warning("The table that makes long runs open quickly was not added. %s", error)
