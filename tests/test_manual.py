"""The manual's links resolve, its configurations and commands parse, and its tutorial works as written."""

import os
import re
import shlex
import subprocess
import textwrap

import pytest

from devenv.live_cdc import Debezium
from devenv.system import ROOT, free_ports
from harness import change, snowsink, wait_until, write_dump
from harness.databases import PostgresSource
from harness.snowsink import BINARY

PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md"))]
FENCE = re.compile(r"^ *```(\w*)\n(.*?)^ *```$", re.MULTILINE | re.DOTALL)


def blocks(page):
    return [(language, textwrap.dedent(text)) for language, text in FENCE.findall(page.read_text())]


def prose(page):
    return FENCE.sub("", page.read_text())


def anchors(page):
    """As GitHub makes them from headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_every_link_leads_to_a_file_and_a_heading():
    links = [(page, link) for page in PAGES for link in re.findall(r"\]\((?!https?:)([^)]+)\)", prose(page))]
    assert len(links) > len(PAGES)

    def resolves(page, link):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        return target.exists() and (not anchor or anchor in anchors(target))

    assert [f"{page.name}: {link}" for page, link in links if not resolves(page, link)] == []


def test_the_readme_lists_every_page():
    listed = set(re.findall(r"^\| \[.*?\]\(docs/(.*?)\)", prose(ROOT / "README.md"), re.MULTILINE))
    assert listed == {page.name for page in ROOT.glob("docs/*.md")}


def test_every_page_that_the_source_names_exists():
    patterns = ["ingest/**/*.rs", "ingest/**/*.toml", "tests/*.py", "tests/harness/*.py", "deploy/*"]
    files = [file for pattern in patterns for file in ROOT.glob(pattern) if file.is_file()]
    named = {name for file in files for name in re.findall(r"(?<![\w/])docs/[\w-]+\.md", file.read_text())}
    assert named and [name for name in named if not (ROOT / name).exists()] == []


def test_every_configuration_loads(tmp_path):
    dump, secret = write_dump(tmp_path / "dump", [change("c", {"id": 1})]), tmp_path / "secret"
    secret.write_text("secret\n")
    examples = [(page, text) for page in PAGES for language, text in blocks(page) if language == "toml"]
    assert examples
    for number, (page, text) in enumerate(examples):
        file = tmp_path / f"{page.stem}-{number}.toml"
        file.write_text(re.sub(r"/run/secrets/[\w.-]+", str(secret), text))
        variables = dict.fromkeys(re.findall(r"\$\{(\w+)\}", text), "secret")
        # Decoding a dump checks the whole file, and contacts none of the hosts in it.
        snowsink("decode", "--config", file, "--from", dump, env=variables)


def test_every_command_has_only_flags_that_exist():
    scripts = [text for page in PAGES for language, text in blocks(page) if language in ("sh", "console")]
    commands = re.findall(r"^(?:\$ )?snowsink (.*)", "".join(scripts).replace("\\\n", ""), re.MULTILINE)
    assert commands
    for command in commands:
        # The arguments before --help are parsed, and nothing is run.
        snowsink(*shlex.split(re.split(r" [>&|]", command)[0], comments=True), "--help")


@pytest.fixture
def shell(tmp_path):
    """Runs the tutorial's lines in a folder of their own, with a free port and the emulator's account."""
    port = str(free_ports([0])[0])
    swaps = {
        "9092": port,
        "myorg-myaccount": "local",
        "scripts/kafka": shlex.join([str(ROOT / "scripts" / "kafka"), "--dir", str(tmp_path / "kafka")]),
        "scripts/live-cdc": shlex.join([str(ROOT / "scripts" / "live-cdc"), "--dir", str(tmp_path / "cdc")]),
    }

    def run(line, stdin=""):
        line = re.sub("|".join(swaps), lambda found: swaps[found[0]], line)
        env = os.environ | {"PATH": f"{BINARY.parent}{os.pathsep}{os.environ['PATH']}"}
        done = subprocess.run(["bash", "-c", line], cwd=tmp_path, env=env, input=stdin, capture_output=True, text=True)
        assert done.returncode == 0, f"{line}\n{done.stdout}{done.stderr}"
        return done.stdout

    yield run
    run("scripts/live-cdc stop; scripts/kafka stop")


def wait_for_rows(shell, count):
    """The few seconds that the tutorial gives Debezium."""
    decode = "snowsink decode --brokers localhost:9092 --topics shop.public.orders --format jsonl || true"
    wait_until(lambda: shell(decode).count('"row":') == count, "Debezium")


def test_the_tutorial_prints_what_it_shows(shell, start_emulator, tmp_path, monkeypatch):
    emulator, config = start_emulator("--commit-delay-ms", 0), tmp_path / "snowsink.toml"
    printed, psql, queries, changes = "", "", 0, 0
    for language, text in blocks(ROOT / "docs" / "getting-started.md"):
        if language == "sql":
            if not psql:
                psql = re.search(r"^ +(\S*psql .*)", printed, re.MULTILINE)[1]
                monkeypatch.setenv("SNOWSINK_SOURCE", re.search(r"export SNOWSINK_SOURCE=(.*)", printed)[1])
            shell(f"{psql} --set=ON_ERROR_STOP=1", stdin=text)
            changes += len(re.findall(r"\(\d+, '|^UPDATE|^DELETE", text, re.MULTILINE))
            wait_for_rows(shell, changes)
        elif language == "console":
            command, _, shown = text.removeprefix("$ ").partition("\n")
            assert shell(command) == shown
            queries += 1
        elif text.startswith("cargo install"):
            assert (ROOT / text.split()[-1] / "src" / "main.rs").exists()
        else:
            assert language == "sh"
            for line in text.splitlines():
                printed = shell(line)
                if line.startswith("snowsink init"):
                    config.write_text(config.read_text().replace("[snowflake]", f'[snowflake]\nurl = "{emulator.url}"'))
                    emulator.admin((tmp_path / "setup.sql").read_text())
    assert queries and emulator.requests("append")


def test_the_manual_s_signal_resyncs_a_table_from_debezium_s_snapshot(kafka, local, tmp_path):
    [signal] = [text for language, text in blocks(ROOT / "docs" / "upkeep.md") if language == "sql"]
    create, insert = signal.splitlines()
    source, debezium, config = PostgresSource(tmp_path), Debezium(tmp_path), kafka.config()
    settings = {"skipped_operations": "t", "signal_data_collection": "public.debezium_signal"}

    def has_ids(ids):
        local.run("--once", config=config)
        return sorted(row["ID"] for row in local.rows("ORDERS")) == ids

    try:
        source.start()
        source.execute(f"{create} CREATE TABLE orders (id integer PRIMARY KEY); INSERT INTO orders VALUES (1), (2)")
        debezium.start(source.server, kafka.address, kafka.tag, 2, **settings)
        source.execute("TRUNCATE orders; INSERT INTO orders VALUES (3)")
        wait_until(lambda: has_ids([1, 2, 3]), "the rows that the skipped truncate leaves")
        local.command("resync", "--table", "ORDERS", "--next-snapshot", "--yes", config=config)
        source.execute(insert)
        wait_until(lambda: has_ids([3]), "the resync")
    finally:
        debezium.erase()
        source.server.erase()
