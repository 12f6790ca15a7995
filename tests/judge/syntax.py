"""Our statements, as sqlglot's Snowflake dialect reads them."""

import ast
import contextlib
import logging
import re

import sqlglot
from sqlglot import ParseError, exp

# It warns of each statement that it cannot parse.
logging.getLogger("sqlglot").setLevel(logging.ERROR)

# With this, the sink logs each statement that it runs.
LOG_STATEMENTS = {"SNOWSINK_LOG": "warn,snowsink_tables=debug"}

NAME = r'(?:"(?:[^"]|"")+"\.?)+'
TEXT = r"'(?:[^'\\]|''|\\.)*'"

# What sqlglot cannot parse: the form that Snowflake documents for each, and what takes its place so that the rest of
# the statement is still parsed.
UNPARSED = {
    "REFRESH USING": (r"(?s)\nREFRESH USING \(\n(.*)\n\)$", r"; \1"),
    "BACKFILL FROM": (rf"\nBACKFILL FROM {NAME} START AT \(TIMESTAMP => {TEXT}::TIMESTAMP_TZ\)", ""),
    "CREATE PIPE": (
        rf"^CREATE PIPE IF NOT EXISTS {NAME}\sCOMMENT = {TEXT}\sAS COPY INTO {NAME} "
        r"FROM TABLE\(DATA_SOURCE\(TYPE => 'STREAMING'\)\) MATCH_BY_COLUMN_NAME = CASE_SENSITIVE"
        r"( CLUSTER_AT_INGEST_TIME = TRUE)?$",
        "",
    ),
    "CREATE STREAM": (
        rf"^CREATE OR REPLACE STREAM {NAME} ON TABLE {NAME} APPEND_ONLY = TRUE SHOW_INITIAL_ROWS = TRUE\n"
        rf"COMMENT = {TEXT}$",
        "",
    ),
    "CREATE TASK": (
        rf"^CREATE OR REPLACE TASK {NAME}\nWAREHOUSE = {NAME}(?: SCHEDULE = {TEXT})? "
        r"AUTOCOMMIT = TRUE USER_TASK_TIMEOUT_MS = \d+\n"
        rf"COMMENT = {TEXT}\nWHEN (.*)\nAS ",
        r"SELECT \1; ",
    ),
    "ALTER TASK": (rf"^ALTER TASK {NAME} (RESUME|SUSPEND)$", ""),
    "ALTER DYNAMIC TABLE": (
        rf"^ALTER DYNAMIC TABLE {NAME} (REFRESH|SUSPEND|RESUME|RENAME TO {NAME}|"
        rf"SET (TARGET_LAG = (DOWNSTREAM|'\d+ minutes')|WAREHOUSE = {NAME}|COMMENT = {TEXT}))$",
        "",
    ),
    "ALTER PIPE or STREAM": (rf"^ALTER (PIPE|STREAM) {NAME} SET COMMENT = {TEXT}$", ""),
    "DROP CLUSTERING KEY or SUSPEND RECLUSTER": (rf"^ALTER TABLE {NAME} (DROP CLUSTERING KEY|SUSPEND RECLUSTER)$", ""),
    "SHOW PARAMETERS": (r"^SHOW PARAMETERS IN SESSION$", ""),
    "DROP DYNAMIC TABLE, PIPE, STREAM or TASK": (rf"^DROP (DYNAMIC TABLE|PIPE|STREAM|TASK) IF EXISTS {NAME}$", ""),
    "SHOW CHANNELS": (rf"^SHOW CHANNELS LIKE {TEXT} IN PIPE {NAME}$", ""),
    "SHOW DYNAMIC TABLES, PIPES, STREAMS or TASKS": (
        rf"^SHOW (DYNAMIC TABLES|PIPES|STREAMS|TASKS) LIKE {TEXT} IN SCHEMA {NAME}$",
        "",
    ),
}


def logged_statements(log: str) -> list[str]:
    quoted = re.findall(r' statement=("(?:[^"\\]|\\.)*")', log)
    return [ast.literal_eval(re.sub(r"\\u\{(\w+)\}", lambda code: chr(int(code[1], 16)), text)) for text in quoted]


def parse(script: str) -> list[exp.Expr]:
    """Fails where sqlglot would pass text through unread."""
    trees = [tree for tree in sqlglot.parse(script, read="snowflake") if tree]
    assert not any(tree.find(exp.Command) or isinstance(tree, exp.Alias) for tree in trees), (
        f"sqlglot cannot parse {script}"
    )
    return trees


def parse_all_of(statement: str) -> set[str]:
    """Returns which clauses of UNPARSED had to be left out."""
    with contextlib.suppress(AssertionError, ParseError):
        parse(statement)
        return set()
    left_out = set()
    for clause, (pattern, replacement) in UNPARSED.items():
        statement, found = re.subn(pattern, replacement, statement)
        left_out |= {clause} if found else set()
    parse(statement)
    return left_out


def split_body(statement: str) -> tuple[str, str | None]:
    """Parts a CREATE statement from the MERGE or query that it holds."""
    head, found, body = statement.partition("\nREFRESH USING (\n")
    if found:
        return head, body.removesuffix("\n)")
    parts = re.split(r"\nAS (?=WITH |SELECT |MERGE )", statement, maxsplit=1)
    return parts[0], parts[1] if len(parts) == 2 else None
