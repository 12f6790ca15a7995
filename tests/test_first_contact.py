"""`init`, `check`, `plan` and `completions`: from nothing to a sink that runs."""

import re
import socket
import stat
import subprocess
import textwrap
import tomllib
from concurrent.futures import ThreadPoolExecutor

import pytest

from devenv.system import ROOT
from harness import CorpusSet, Record, change, snowsink, write_dump

SCHEMA = 'SCHEMA "LOCAL"."PUBLIC"'
GRANTS_BY_MODE = {
    "dynamic": [f"CREATE DYNAMIC TABLE ON {SCHEMA}", 'USAGE ON WAREHOUSE "LOCAL_WH"'],
    "task": [f"CREATE STREAM ON {SCHEMA}", f"CREATE TASK ON {SCHEMA}", "EXECUTE TASK ON ACCOUNT"],
    "view": [f"CREATE VIEW ON {SCHEMA}"],
    "none": [
        f"CREATE TABLE ON {SCHEMA}",
        f"CREATE PIPE ON {SCHEMA}",
        f"USAGE ON {SCHEMA}",
        'USAGE ON DATABASE "LOCAL"',
    ],
}


@pytest.fixture
def emulator(start_emulator):
    return start_emulator("--commit-delay-ms", 0)


@pytest.fixture
def dump(tmp_path):
    return write_dump(tmp_path / "dump", [change("c", {"id": 1, "name": "kettle"})])


def findings(done, level):
    return [line[6:] for line in done.stdout.splitlines() if line.startswith(level)]


def fixes(done):
    return re.findall(r"fix: (GRANT .*;)", done.stdout)


def changes(emulator):
    """What was sent that could change something."""
    reads = ("SHOW", "DESCRIBE", "SELECT")
    return [sql for sql in emulator.statements() if not sql.startswith(reads)] + emulator.requests("open")


def test_what_init_writes_and_prints_is_enough_for_a_run(emulator, dump, tmp_path):
    folder, names = tmp_path / "new", ["--user", "loader", "--role", "loads", "--schema", '"Bob\'s ${x}"']
    done = snowsink("init", folder, "--account", "local", "--current", "task", *names)
    assert stat.S_IMODE((folder / "rsa_key.p8").stat().st_mode) == 0o600
    assert "".join((folder / "rsa_key.pub").read_text().splitlines()[1:-1]) in done.stdout
    assert "Set `brokers`, `topics` in" in done.stderr
    file = folder / "snowsink.toml"
    file.write_text(file.read_text().replace("[snowflake]", f'[snowflake]\nurl = "{emulator.url}"'))

    assert "DESCRIBE USER" in findings(snowsink("check", "--config", file, code=1), "FAIL")[0]
    emulator.admin(done.stdout)
    snowsink("check", "--config", file, "--from", dump)
    assert "ERROR" not in snowsink("run", "--config", file, "--from", dump).stderr
    assert '"state":"RUNNING"' in snowsink("status", "--config", file, "--format", "jsonl").stdout
    assert "kettle" in snowsink("sql", "--config", file, "SELECT NAME FROM ITEMS_APPEND").stdout


def test_init_overwrites_nothing_and_writes_nothing_for_bad_input(tmp_path):
    for bad in [["--topics", "^("], ["--account", "no account!"], ["--role", " "]]:
        snowsink("init", tmp_path / "new", *bad, code=2)
    assert not (tmp_path / "new").exists()

    first = snowsink("init", tmp_path, "--brokers", "127.0.0.1:1", "--topics", r"^a\.'b", "c")
    written = {path: path.read_bytes() for path in tmp_path.iterdir()}
    assert tomllib.loads((tmp_path / "snowsink.toml").read_text())["kafka"]["topics"] == [r"^a\.'b", "c"]
    assert "is left alone" in snowsink("init", tmp_path, code=2).stderr
    assert written == {path: path.read_bytes() for path in tmp_path.iterdir()}
    assert "needs `account`" in snowsink("sql", "--config", tmp_path / "snowsink.toml", "SELECT 1", code=2).stderr
    (tmp_path / "snowsink.toml").unlink()
    assert snowsink("init", tmp_path).stdout == first.stdout, "the key is kept"


def test_check_names_every_missing_grant_and_its_fix_mends_it(emulator, dump):
    for mode, grants in GRANTS_BY_MODE.items():
        config = {"defaults": {"current": mode}}
        for grant in grants:
            emulator.admin(f"REVOKE {grant} FROM ROLE INGEST")
            done = emulator.command("check", "--from", dump, config=config, code=1)
            assert fixes(done) == [f'GRANT {grant} TO ROLE "INGEST";']
            emulator.admin(fixes(done)[0])
    emulator.admin("REVOKE USAGE ON WAREHOUSE LOCAL_WH FROM ROLE INGEST")
    emulator.command("check", "--from", dump, config={"defaults": {"current": "none"}})
    assert changes(emulator) == []


def test_check_follows_inherited_roles_and_tables_with_settings_of_their_own(emulator):
    emulator.admin("CREATE ROLE UPPER_; GRANT ROLE INGEST TO ROLE UPPER_; GRANT ROLE UPPER_ TO USER SNOWSINK")
    emulator.command("check", config={"snowflake": {"role": "upper_"}})
    emulator.admin("CREATE SCHEMA LOCAL.OTHER; GRANT USAGE, CREATE TABLE ON SCHEMA LOCAL.OTHER TO ROLE PUBLIC")
    done = emulator.command("check", config={"tables": {"T": {"schema": "other", "current": "none"}}}, code=1)
    assert fixes(done) == ['GRANT CREATE PIPE ON SCHEMA "LOCAL"."OTHER" TO ROLE "INGEST";']


def test_check_finds_what_is_in_the_way_of_a_table(emulator, dump):
    config = {"defaults": {"current": "none"}}
    emulator.run("--from", dump, config=config)
    emulator.admin("CREATE TABLE ITEMS (ID NUMBER); GRANT SELECT ON TABLE ITEMS TO ROLE INGEST")
    assert "was not made by snowsink" in findings(emulator.command("check", "--from", dump, code=1), "FAIL")[0]
    emulator.admin(
        "GRANT OWNERSHIP ON TABLE ITEMS_APPEND TO ROLE ACCOUNTADMIN; GRANT SELECT ON TABLE ITEMS_APPEND TO ROLE INGEST"
    )
    done = emulator.command("check", "--from", dump, config=config, code=1)
    assert [fix.split(" ON ")[0] for fix in fixes(done)] == ["GRANT INSERT", "GRANT EVOLVE SCHEMA"]


def test_check_tells_a_wrong_key_account_role_and_warehouse_apart(emulator, tmp_path):
    snowsink("init", tmp_path / "other")
    for key, value, expected in [
        ("private_key_file", str(tmp_path / "other" / "rsa_key.p8"), "sign-in: .* shows the key SHA256:"),
        ("account", "elsewhere", "sign-in: .* `account` and `user` give ELSEWHERE.SNOWSINK"),
        ("role", "nobody", "role: .* GRANT ROLE NOBODY TO USER SNOWSINK"),
        ("warehouse", "nowhere", "warehouse: NOWHERE does not exist"),
        ("database", "nowhere", 'grant: .* USAGE on DATABASE "NOWHERE", or there is no such object'),
    ]:
        failures = findings(emulator.command("check", config={"snowflake": {key: value}}, code=1), "FAIL")
        assert any(re.match(expected, failure) for failure in failures), failures
    emulator.fault("disconnect", route="status")
    assert findings(emulator.command("check", code=1), "FAIL")[0].startswith("streaming: ")


def test_each_command_says_that_a_broker_or_registry_cannot_be_reached(emulator, dump):
    emulator.run("--from", dump)
    with socket.socket() as deaf, ThreadPoolExecutor() as pool:
        deaf.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{deaf.getsockname()[1]}"
        flags = ["--brokers", address, "--topics", "a", "--schema-registry", f"http://{address}"]
        check, plan, status = pool.map(lambda name: emulator.command(name, *flags, code=1), ["check", "plan", "status"])
    kafka, registry = findings(check, "FAIL")
    assert all(f"Kafka at {address} does not answer" in text for text in [kafka, plan.stderr, status.stderr])
    assert registry.startswith(f"registry: the schema registry at http://{address}/ does not answer")
    assert findings(check, "ok")[0].startswith("sign-in"), "the other checks go on"
    assert "RUNNING" in status.stdout


def test_check_warns_of_source_settings_that_lose_data(local, tmp_path):
    def warnings(dump, **how):
        return "\n".join(findings(local.command("check", "--from", dump, **how), "warn"))

    typed = warnings(CorpusSet("pg-types").dump)
    assert "replace.null.with.default=false" in typed and "no schemas" not in typed
    assert "the records have no schemas" in warnings(CorpusSet("pg-unwrapped-schemaless").dump)

    def keyless(*records):
        return write_dump(tmp_path / "keyless", [change("c", {"n": 1}, key=()), *records])

    assert "the sample shows none" in warnings(keyless())
    assert "came without its before-image" in warnings(keyless(change("u", {"n": 2}, key=())))
    assert "before-image" not in warnings(keyless(change("u", {"n": 2}, before={"n": 1}, key=())))
    broken = keyless(Record("shop.public.items", None, b"\x1b[2J"))
    assert "1 of 2 sampled record(s) cannot become rows, first at topic shop.public.items" in warnings(broken)
    local.command("check", "--from", broken, config={"defaults": {"on_bad_record": "stop"}}, code=1)


def test_plan_prints_what_a_run_then_issues(emulator, tmp_path):
    def created(statements):
        return sorted(" ".join(sql.partition("COMMENT = ")[0].split()) for sql in statements)

    records = [change("c", {"id": 1}), change("c", {"id": 1}, topic="shop.orders"), Record("shop.orders", None, b"?")]
    dump = write_dump(tmp_path / "dump", records)
    script = emulator.command("plan", "--from", dump).stdout
    assert changes(emulator) == []
    planned = [step.partition("\n")[2] for step in script.split(";\n\n") if step]
    emulator.run("--from", dump)
    assert len(planned) == 8
    assert created(planned) == created(
        {sql for sql in emulator.statements() if sql.startswith("CREATE") and "SELF_TEST" not in sql}
    )

    assert emulator.command("plan", "--from", write_dump(dump, records[:2])).stdout == ""
    later = emulator.command("plan", "--from", write_dump(dump, [change("c", {"id": 2, "size": 1.5})])).stdout
    assert 'ADD COLUMN IF NOT EXISTS "SIZE"' in later and "CREATE TABLE" not in later


def test_plan_fails_where_a_run_would_stop(local, tmp_path):
    dump = write_dump(tmp_path / "dump", [change("c", {"id": 1}, topic=topic) for topic in ["a.items", "b.items"]])
    assert "a.items and b.items would both go to it" in local.command("plan", "--from", dump, code=1).stdout
    shared = local.command("plan", "--from", dump, config={"tables": {"ITEMS": {"topics": ["^.*items"]}}})
    assert shared.stdout.count("CREATE TABLE") == 1
    assert "no source" in local.command("plan", code=2).stderr


def test_both_ends_of_a_kafka_partition_are_sampled(kafka, local):
    names = ["first", *["unread"] * 20, "last"]
    kafka.produce([change("c", {"id": 1, name: 1}) for name in names], partitions=2)
    script = local.command("plan", "--sample", 1, config=kafka.config()).stdout
    assert [f'"{name}"' in script for name in ["FIRST", "UNREAD", "LAST"]] == [True, False, True]
    passed = findings(local.command("check", config=kafka.config()), "ok")
    assert {"kafka: 1 topic(s) with 2 partition(s)", "records: 22 sampled record(s) of 1 table(s) decode"} < set(passed)
    named = {"kafka": {"topics": [kafka.topic("shop.public.items"), "absent"]}, "dead_letters": {"topic": "lost"}}
    failures = findings(local.command("check", config=[kafka.config(), named], code=1), "FAIL")
    assert [re.findall(r"no topic (\w+)", failure) for failure in failures] == [["absent"], ["lost"]]


def test_the_kubernetes_example_has_a_valid_configuration(local, dump, tmp_path):
    embedded = (ROOT / "deploy" / "kubernetes.yaml").read_text().partition("snowsink.toml: |\n")[2].partition("---")[0]
    (tmp_path / "kafka_password").write_text("secret\n")
    assert "CREATE PIPE" in local.command("plan", "--from", dump, config=textwrap.dedent(embedded)).stdout


def test_bash_completes_commands_and_flags():
    script = snowsink("completions", "bash").stdout
    ask = 'COMP_WORDS=(snowsink check --pr); COMP_CWORD=2; _snowsink snowsink --pr check; echo "${COMPREPLY[@]}"'
    assert subprocess.run(["bash"], input=f"{script}\n{ask}", capture_output=True, text=True).stdout == "--probe\n"
    assert all("status" in snowsink("completions", shell).stdout for shell in ["zsh", "fish"])
