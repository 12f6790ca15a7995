"""Tables and tokens of format version 1 carry on. `format-1/make.py` wrote the account, and tells its stories."""

import base64
import json
import re
import shutil
import sqlite3
import time
import tomllib
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import pytest
import zstandard
from cryptography.hazmat.primitives.asymmetric import rsa
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat, PublicFormat

from harness import Emulator, Local, Processes
from judge.batch import differences, read, state_of

FIXTURE = Path(__file__).parent / "format-1"
CONFIG = tomllib.loads((FIXTURE / "snowsink.toml").read_text())
SOURCE = {name: state_of(**table) for name, table in json.loads((FIXTURE / "source.json").read_text()).items()}
HISTORIES = [f"{name}_HISTORY" for name, options in CONFIG["tables"].items() if options.get("history")]
# All that the old sink read, then a resend of its last changes, then new ones.
AFTER = FIXTURE / "after.jsonl.zst"

every_table = pytest.mark.parametrize("table", SOURCE)


def unpack(folder):
    """Gives the account's user a new key, and makes it look as if the old sink had stopped just now."""
    folder.mkdir()
    shutil.copy(FIXTURE / "emulator.format", folder)
    (folder / "account.sqlite").write_bytes(zstandard.decompress((FIXTURE / "account.sqlite.zst").read_bytes()))
    key = rsa.generate_private_key(65537, 2048)
    (folder / "rsa_key.p8").write_bytes(key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()))
    public = base64.b64encode(key.public_key().public_bytes(Encoding.DER, PublicFormat.SubjectPublicKeyInfo)).decode()

    with closing(sqlite3.connect(folder / "account.sqlite")) as account, account:
        [(last_used,)] = account.execute("SELECT MAX(json_extract(json, '$.used_ms')) FROM channels")
        age = round(time.time() * 1000) - last_used

        def renewed(text):
            text = re.sub(r'(?<="RSA_PUBLIC_KEY":")[^"]+', public, text)
            # Channels expire, streams go stale, and refreshes and tasks fall due by these.
            return re.sub(r'("(?:used|fresh|attempted|due)_ms":)(\d+)', lambda m: f"{m[1]}{int(m[2]) + age}", text)

        account.create_function("renewed", 1, renewed)
        account.execute("UPDATE objects SET json = renewed(json)")
        account.execute("UPDATE channels SET json = renewed(json)")


def changelogs(local):
    return read(local, {name: f'OBJECT_CONSTRUCT(*) AS R FROM "{name}_APPEND"' for name in SOURCE})


def current(local):
    queries = {name: f'OBJECT_CONSTRUCT(*) AS R FROM "{name}"' for name in SOURCE}
    return read(
        local, queries | {name: f'OBJECT_CONSTRUCT(*) AS R FROM "{name}" WHERE __IS_CURRENT' for name in HISTORIES}
    )


@pytest.fixture(scope="module")
def upgraded(tmp_path_factory):
    folder = tmp_path_factory.mktemp("upgrade")
    local = Local(folder / "local", Processes(folder))
    unpack(local.folder)
    old_rows, old_tables = changelogs(local), current(local)
    local.run("--from", AFTER, config=CONFIG)
    return SimpleNamespace(
        folder=local.folder, old_rows=old_rows, old_tables=old_tables, rows=changelogs(local), tables=current(local)
    )


def copy_of(upgraded, folder):
    return shutil.copytree(upgraded.folder, folder)


@pytest.fixture(scope="module")
def rebuilt(upgraded, tmp_path_factory):
    folder = tmp_path_factory.mktemp("rebuilt")
    local = Local(copy_of(upgraded, folder / "local"), Processes(folder))
    local.command("rebuild", *SOURCE, config=CONFIG)
    return current(local)


def test_the_old_account_has_what_an_upgrade_must_cope_with(upgraded):
    rows = [row for table in upgraded.old_rows.values() for row in table]
    assert {row["__OP"] for row in rows} == set("RCUDT")
    assert {"__UNCHANGED", "QTY__2"} <= {name for row in rows for name in row}
    assert any(row["__PARTITION"] == -1 for row in rows)
    for table in ("ORDERS_DYNAMIC", "ORDERS_MERGE", "ORDERS_TASK", "ORDERS_DYNAMIC_QUERY"):
        assert any(row.get("NOTE") == "not refreshed" for row in upgraded.old_rows[table])
        assert {row["NOTE"] for row in upgraded.old_tables[table]} == {"a", "b"}, table


@every_table
def test_no_changelog_row_is_loaded_again_or_altered(upgraded, table):
    def places(rows):
        return sorted((row["__PARTITION"], row["__OFFSET"], row["__OP"]) for row in rows)

    old, now = upgraded.old_rows[table], upgraded.rows[table]
    assert [row for row in old if row not in now] == []
    assert len(set(places(now))) == len(now) > len(old)


@every_table
def test_the_table_equals_the_source(upgraded, table):
    assert differences(upgraded.tables[table], SOURCE[table]) == []
    if f"{table}_HISTORY" in HISTORIES:
        assert differences(upgraded.tables[f"{table}_HISTORY"], SOURCE[table]) == []


@every_table
def test_a_rebuild_gives_the_same_rows(upgraded, rebuilt, table):
    def origins(rows):
        return sorted((row["__PARTITION"], row["__OFFSET"]) for row in rows)

    assert differences(rebuilt[table], SOURCE[table]) == []
    if not table.startswith("KEYLESS"):
        assert origins(rebuilt[table]) == origins(upgraded.tables[table])


def test_verify_passes_and_the_dead_letter_is_there_once(upgraded, local):
    copy_of(upgraded, local.folder)
    local.command("verify", "--from", AFTER, "--complete", config=CONFIG)
    assert local.count("SNOWSINK_DEAD_LETTERS") == 1


def test_a_second_run_issues_no_ddl(upgraded, tmp_path, processes):
    emulator = Emulator(copy_of(upgraded, tmp_path / "emulator"), processes, "--commit-delay-ms", 0)
    emulator.run("--from", AFTER, config=CONFIG)
    statements = emulator.statements()
    ddl = [text for text in statements if re.match(r"\s*(CREATE|ALTER|DROP|COMMENT|GRANT|TRUNCATE)\b", text)]
    assert statements and [text for text in ddl if not text.endswith(" REFRESH")] == []
    assert changelogs(emulator) == upgraded.rows
