"""sqlglot's Snowflake dialect must parse every statement that we emit, but for the clauses that it does not know."""

import pytest

from devenv.system import ROOT
from harness import change, write_dump
from judge.syntax import LOG_STATEMENTS, UNPARSED, logged_statements, parse, parse_all_of

SNAPSHOTS = sorted((ROOT / "ingest/tables/tests/it/snapshots").glob("*.snap"))


def snapshot_statements():
    scripts = [path.read_text().split("---\n", 2)[2].rstrip().removesuffix(";") for path in SNAPSHOTS]
    return [statement for script in scripts for statement in script.split(";\n\n")]


def test_every_statement_parses_and_every_listed_clause_is_still_unknown(local, tmp_path):
    statements = snapshot_statements()
    for run, mode in enumerate(["dynamic", "dynamic", "merge", "task", "dynamic_query", "view"]):
        record = change("c", {"id": run, f"column_{run}": "x"})
        record.offset = run
        defaults = {"current": mode, "history": True, "target_lag_minutes": run, "cluster_by": ["id"] * (run % 2)}
        dump = write_dump(tmp_path / "dump.jsonl", [record])
        statements += logged_statements(
            local.run("--from", dump, config={"defaults": defaults}, env=LOG_STATEMENTS).stderr
        )
    statements += logged_statements(local.command("drop", "ITEMS", "--yes", env=LOG_STATEMENTS).stderr)

    assert len(statements) > 200
    assert set().union(*map(parse_all_of, set(statements))) == UNPARSED.keys()


@pytest.mark.parametrize("broken", ["ALTER TASK t RESUME NOW", "CREATE TABLE t (a", "SELECT 1 FROM t WHERE", "FROB t"])
def test_the_judge_notices_a_broken_statement(broken):
    with pytest.raises(Exception, match=r"cannot parse|Expecting|Required|Invalid"):
        parse_all_of(broken)


def test_odd_names_stay_names():
    view = next(statement for statement in snapshot_statements() if statement.startswith("CREATE VIEW"))
    assert parse(view)[0].this.name == 'a"; DROP'
    assert "O'\\\n\"K" in parse(view)[0].expression.named_selects
