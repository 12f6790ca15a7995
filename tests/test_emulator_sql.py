"""The emulator's queries and DML: exact, strict, and in agreement with DuckDB."""

import random
from decimal import Decimal

import duckdb
import pytest
import sqlglot

from harness import Emulator, Processes
from harness.rest import Rest

NINES = "9" * 38
HEX = "X" * 32
STAMP = "YYYY-MM-DD HH24:MI:SS.FF9"


def random_rows(seed):
    draw = random.Random(seed)
    big = [int(NINES) // 100, 2**63, 2**63 + 1, -(2**63) - 1, -(10**35), 0, -1]
    for row in range(60):
        amount = Decimal(draw.randint(-500, 500)) / 100
        values = [draw.choice(big), f"'{draw.choice(['a', 'B', 'ab', ''])}'", amount, draw.random() < 0.5]
        yield f"({row}, " + ", ".join("NULL" if draw.random() < 0.2 else str(value) for value in values) + ")"


SETUP = [
    statement
    for seed, name in enumerate("ab")
    for statement in (
        f"CREATE TABLE {name} (id NUMBER(9,0), k NUMBER(38,0), s VARCHAR, n NUMBER(12,2), f BOOLEAN)",
        f"INSERT INTO {name} VALUES {', '.join(random_rows(seed))}",
    )
]


@pytest.fixture(scope="module")
def rest(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sql")
    processes = Processes(folder)
    try:
        rest = Rest(Emulator(folder / "emulator", processes))
        rest.sql(*SETUP)
        yield rest
    finally:
        processes.close()


def comparable(value):
    if isinstance(value, bool):
        return str(value).lower()
    try:
        return Decimal(value)
    except (ArithmeticError, TypeError):
        return value


ORDERED = "OVER (PARTITION BY s ORDER BY id"
JUDGED = [
    "SELECT k, id FROM a ORDER BY k, id",
    "SELECT k, id FROM a ORDER BY k DESC, s NULLS FIRST, id LIMIT 20 OFFSET 3",
    "SELECT s, COUNT(*), COUNT(k), COUNT(DISTINCT k), SUM(k), SUM(n), MIN(k), MAX(n) FROM a GROUP BY s ORDER BY s",
    "SELECT id % 3 AS m, SUM(n * 2 - id), COUNT_IF(n > 0) FROM a GROUP BY m HAVING COUNT(*) > 1 ORDER BY 1",
    "SELECT a.id, b.id FROM a JOIN b ON a.k = b.k AND a.n < b.n ORDER BY 1, 2",
    "SELECT a.id, b.id FROM a FULL JOIN b ON a.k IS NOT DISTINCT FROM b.k AND a.s = b.s AND a.f ORDER BY 1, 2",
    "SELECT id, a.s, b.s FROM a LEFT JOIN b USING (id, f) ORDER BY id",
    "SELECT id FROM a WHERE n BETWEEN -1 AND 2.5 AND s NOT IN ('a', '') OR id = n * 100 ORDER BY id",
    "SELECT id, k IN (SELECT k FROM b WHERE f), s NOT IN (SELECT s FROM b WHERE n > 3) FROM a ORDER BY id",
    "SELECT id, (SELECT MAX(b.n) FROM b WHERE b.s = a.s) FROM a"
    " WHERE NOT EXISTS (SELECT 1 FROM b WHERE b.k = a.k AND b.n > a.n) ORDER BY id",
    "SELECT s, k FROM a UNION SELECT s, id FROM b ORDER BY 1, 2",
    "SELECT n FROM a EXCEPT SELECT n FROM b UNION ALL SELECT id FROM b ORDER BY n",
    "SELECT DISTINCT f, s FROM a QUALIFY ROW_NUMBER() OVER (PARTITION BY k ORDER BY n DESC, id) = 1 ORDER BY f, s",
    "WITH x AS (SELECT s, SUM(n) AS t FROM a GROUP BY s), y AS (SELECT * FROM x WHERE t > 0)"
    " SELECT x.s, y.s, x.t - y.t FROM x, y ORDER BY 1, 2",
    "SELECT id, RANK() OVER (ORDER BY k), DENSE_RANK() OVER (ORDER BY n DESC), SUM(n) OVER (ORDER BY s) FROM a"
    " ORDER BY id",
    f"SELECT id, SUM(k) {ORDERED} ROWS BETWEEN 2 PRECEDING AND 1 FOLLOWING), LAG(n, 2, 7) {ORDERED})"
    " FROM a ORDER BY id",
    f"SELECT id, LAG(n) IGNORE NULLS {ORDERED}), LEAD(k) IGNORE NULLS {ORDERED}) FROM a ORDER BY id",
    "SELECT id, LEAD(n) IGNORE NULLS OVER (PARTITION BY id % 12 ORDER BY id DESC),"
    " LAG(k) IGNORE NULLS OVER (PARTITION BY id % 12 ORDER BY id) FROM a ORDER BY id",
    f"SELECT id, LAST_VALUE(n) IGNORE NULLS {ORDERED} ROWS UNBOUNDED PRECEDING),"
    f" FIRST_VALUE(k) IGNORE NULLS {ORDERED} ROWS BETWEEN 1 PRECEDING AND 1 FOLLOWING),"
    f" LAST_VALUE(k) {ORDERED} ROWS BETWEEN 3 PRECEDING AND 2 PRECEDING) FROM a ORDER BY id",
    "SELECT id, CASE WHEN f THEN n WHEN s LIKE 'a_' THEN id END, COALESCE(n, id), NULLIF(s, 'a'), s || '-' || id,"
    " ROUND(n, 1), FLOOR(n), CEIL(n), ABS(n), UPPER(s), s ILIKE '%b' FROM a ORDER BY id",
    "SELECT s, LISTAGG(id, ';') WITHIN GROUP (ORDER BY id DESC), MAX_BY(id, id * 7 % 61) FROM a GROUP BY s ORDER BY s",
    "WITH RECURSIVE roots AS (SELECT id FROM a WHERE id < 2 UNION ALL SELECT 7), walk (id, depth, path) AS"
    " (SELECT id, 0, '' FROM roots UNION ALL SELECT b.id, depth + 1, path || COALESCE(b.s, '-') FROM walk"
    " JOIN b ON b.id IN (walk.id * 2 + 1, walk.id * 2 + 2) LEFT JOIN a ON a.id = b.id WHERE a.f OR depth < 3),"
    " deep AS (SELECT * FROM walk WHERE depth > 1) SELECT * FROM deep ORDER BY 1, 2, 3",
]


@pytest.mark.parametrize("query", JUDGED)
def test_a_query_gives_the_same_rows_as_duckdb(rest, query):
    judge = duckdb.connect()
    for statement in [*SETUP, query]:
        judge.execute(sqlglot.transpile(statement, read="snowflake", write="duckdb")[0])
    expected = [list(map(comparable, row)) for row in judge.fetchall()]
    assert expected
    assert [list(map(comparable, row)) for row in rest.sql(query)] == expected


@pytest.mark.parametrize(
    ("expression", "value"),
    [
        (f"{NINES} - 1", NINES[:-1] + "8"),
        (f"-{NINES} < 0.5 AND {NINES} <> {NINES} - 1", "true"),
        ("2 / 3", "0.666667"),
        ("(-2.5)::INT", "-3"),
        ("'NaN'::FLOAT > 'inf'::FLOAT AND 'NaN'::FLOAT = 'NaN'::FLOAT", "true"),
        ("'2025-01-01T02:00:00+02:00'::TIMESTAMP_TZ = '2025-01-01 00:00:00Z'::TIMESTAMP_TZ", "true"),
        ("DATEADD(month, 1, '2024-01-31'::DATE)::STRING", "2024-02-29"),
        ("DATEDIFF(hour, '2025-01-01 00:59'::TIMESTAMP, '2025-01-01 01:00'::TIMESTAMP)", "1"),
        ("(DATE_TRUNC('week', '2025-01-01 10:00'::TIMESTAMP) - INTERVAL '1 day')::STRING", "2024-12-29 00:00:00.000"),
        ("DATE_PART(epoch_millisecond, TO_TIMESTAMP_NTZ(1700000000123, 3))", "1700000000123"),
        ("""PARSE_JSON('{"a":[1,{"b":"x"}]}'):a[1].b""", '"x"'),
        ("""PARSE_JSON('{"a":null}'):a::STRING""", None),
        ("""PARSE_JSON('{"a":10}'):a > 9 AND PARSE_JSON('"x"') = 'x'""", "true"),
        ("""ARRAY_CONTAINS('x'::VARIANT, PARSE_JSON('["x"]')::ARRAY)""", "true"),
        ("TO_JSON(OBJECT_CONSTRUCT('b', 1, 'a', NULL, 'c', [1.0]))", '{"b":1,"c":[1]}'),
        ("""(SELECT SUM(f.value::INT * f.index) FROM TABLE(FLATTEN(input => PARSE_JSON('[5,6,7]'))) f)""", "20"),
        ("TRY_CAST('x' AS INT)", None),
        ("TO_BINARY('AP8=', 'base64') = TO_BINARY('00ff', 'HEX')", "true"),
        (f"TO_NUMBER('fF', '{HEX}') + TO_NUMBER('1' || REPEAT('0', 31), '{HEX}')", str(2**124 + 255)),
        ("TRY_TO_NUMBER('-1', 'XX')", None),
        ("REVERSE(TRY_BASE64_DECODE_BINARY('AP8=')) = HEX_DECODE_BINARY('ff00')", "true"),
        ("TRY_BASE64_DECODE_BINARY('?')", None),
        ("TRY_CAST('1.5' AS NUMBER(38,9))", "1.500000000"),
        ("TRY_CAST('1e30' AS NUMBER(38,9))", None),
        ("TRY_CAST('1e3' AS FLOAT)::NUMBER(9,1)::FLOAT", "1000"),
        ("TRY_CAST('yes' AS BOOLEAN)::NUMBER", "1"),
        ("TRY_CAST('2025-02-30' AS DATE)", None),
        ("TO_VARCHAR(TRY_CAST('01:02:03.04' AS TIME), 'HH24:MI:SS.FF9')", "01:02:03.040000000"),
        ("TRY_CAST('1970-01-02 00:00:01' AS TIMESTAMP_NTZ)::TIME", "1.000000000"),
        (f"TO_VARCHAR(DATEADD('day', -1, '1970-01-01'::DATE), '{STAMP}')", "1969-12-31 00:00:00.000000000"),
        (f"TO_VARCHAR('0001-01-01'::DATE::TIMESTAMP_NTZ, '{STAMP}')", "0001-01-01 00:00:00.000000000"),
        (f"RTRIM(TO_VARCHAR(TO_TIMESTAMP_NTZ(-10, 6), '{STAMP}'), '0')", "1969-12-31 23:59:59.99999"),
        ("TO_VARCHAR(TO_TIME(TO_TIMESTAMP_NTZ(1700000000123456789, 9)), 'HH24:MI:SS.FF9')", "22:13:20.123456789"),
        (
            f"TO_VARCHAR(TRY_CAST('2025-01-01T02:00:00-03:30' AS TIMESTAMP_TZ), '{STAMP}TZH:TZM')",
            "2025-01-01 02:00:00.000000000-03:30",
        ),
        ("TO_VARCHAR('2025-01-01T02:00:00+00:00'::TIMESTAMP_TZ, 'HH24TZH:TZM')", "02Z"),
        ("(SELECT COUNT_IF(id < 0) FROM a)", None),
        ("TO_VARIANT('1')", '"1"'),
        ("IFF(TRUE, 1, 1 / 0)", "1.000000"),
        (r"'it''s \\ \n'", "it's \\ \n"),
        ("SUBSTR('héllo', 2, 3) || SPLIT_PART('a.b', '.', -1) || LPAD('7', 3, '0')", "éllb007"),
        ("(SELECT LAST_VALUE(id) OVER (ORDER BY id) FROM a ORDER BY id LIMIT 1)", "59"),
    ],
)
def test_an_expression_follows_snowflakes_rules(rest, expression, value):
    assert rest.sql(f"SELECT {expression}") == [[value]]


@pytest.mark.parametrize(
    ("statement", "code"),
    [
        (f"SELECT {NINES} + 1", "100046"),
        (f"SELECT SUM({NINES}) FROM a", "100046"),
        (f"SELECT TO_NUMBER(REPEAT('F', 32), '{HEX}')", "100046"),
        ("SELECT TO_NUMBER('100', 'XX')", "100140"),
        ("SELECT TO_VARCHAR(CURRENT_DATE, 'MON')", "000002"),
        ("SELECT s::INT FROM a", "100038"),
        ("SELECT (SELECT id FROM a)", "090150"),
        ("SELECT nothing FROM a", "000904"),
        ('SELECT "id" FROM a', "000904"),
        ("SELECT id FROM a, b", "002028"),
        ("SELECT id, COUNT(*) FROM a GROUP BY s", "000979"),
        ("SELECT id FROM a UNION ALL SELECT id, k FROM b", "001789"),
        ("SELECT ROW_NUMBER() OVER () FROM a", "002061"),
        ("SELECT ARRAY_CONTAINS('x', [1])", "001044"),
        ("SELECT 1 AS start", "001003"),
        ("SELECT * FROM nowhere", "002003"),
        ("SELECT sqlite_version()", "000002"),
        ("SELECT * FROM a SAMPLE (10)", "000002"),
        ("SELECT 1" + " + 1" * 5000, "000002"),
        ("SELECT " + "(" * 5000 + "1" + ")" * 5000, "001003"),
        ("CREATE TABLE c (id INT) FAST = TRUE", "001420"),
        ("CREATE TABLE c (id INT, id INT)", "002025"),
        ("CREATE TABLE c (n NUMBER(38,38))", "002040"),
        ("ALTER TABLE a ADD COLUMN id INT", "001430"),
        ("DROP TABLE a PLEASE", "001003"),
        ("DROP VIEW a", "002203"),
        ("INSERT INTO a (id) VALUES (1), (1e9)", "100046"),
        ("VACUUM", "001003"),
    ],
    ids=lambda value: value[:50],
)
def test_what_is_wrong_or_not_understood_is_an_error_and_changes_nothing(rest, statement, code):
    assert rest.error(statement) == code
    assert [row[1] for row in rest.sql("SHOW TABLES LIKE '_'")] == ["A", "B"]
    assert rest.sql("SELECT COUNT(*) FROM a") == [["60"]]


def test_merge_takes_the_first_arm_that_fits_and_refuses_two_changes_to_one_row(rest):
    rest.sql("CREATE TABLE merged (id INT, v VARCHAR)", "INSERT INTO merged VALUES (1, 'a'), (2, 'b'), (3, 'c')")
    merge = """MERGE INTO merged t USING (SELECT $1 AS id, $2 AS v FROM (VALUES {})) s ON t.id = s.id
        WHEN MATCHED AND s.v IS NULL THEN DELETE
        WHEN MATCHED AND s.v > t.v THEN UPDATE SET v = t.v || s.v
        WHEN NOT MATCHED AND v IS NOT NULL THEN INSERT VALUES (id, v)"""
    source = "(1, NULL), (1, NULL), (2, 'x'), (2, 'a'), (4, 'n'), (4, 'n'), (5, NULL)"
    assert rest.sql(merge.format(source)) == [["2", "1", "1"]]
    for conflict in "(3, 'x'), (3, 'y')", "(3, 'x'), (3, NULL)":
        assert rest.error(merge.format("(9, 'new'), " + conflict)) == "100090"
    assert rest.sql("SELECT * FROM merged ORDER BY id") == [["2", "bx"], ["3", "c"], ["4", "n"], ["4", "n"]]


def test_a_database_or_schema_may_be_named_like_a_keyword(rest):
    rest.sql(
        "CREATE SCHEMA directory",
        "CREATE TABLE directory.t (n INT)",
        "INSERT INTO local.directory.t VALUES (1)",
        "INSERT INTO directory.t VALUES (2)",
    )
    assert rest.sql("SELECT SUM(n) FROM local.directory.t") == [["3"]]


def test_an_added_column_is_null_however_many_came_and_went_before(rest):
    rest.sql("CREATE TABLE growing AS SELECT 1 AS id, 2 AS gone", "ALTER TABLE growing DROP COLUMN gone")
    rest.sql("ALTER TABLE growing ADD " + ", ".join(f"c{at} INT" for at in range(40)))
    assert rest.sql("SELECT * FROM growing") == [["1"] + [None] * 40]


def test_a_clone_is_independent_and_columns_keep_their_values_when_renamed(rest):
    rest.sql(
        "CREATE TABLE original COMMENT = 'kept' AS SELECT id, s FROM a WHERE id < 3",
        "CREATE TABLE copied CLONE original",
        "DELETE FROM original",
        "UPDATE copied SET s = 'x' || id WHERE id > 0",
        "DELETE FROM copied USING (SELECT 0 AS id) z WHERE copied.id = z.id",
        """ALTER TABLE copied RENAME COLUMN s TO "a ""b"; """,
        "ALTER TABLE copied ADD COLUMN IF NOT EXISTS s DATE COMMENT 'new'",
        "ALTER TABLE copied DROP COLUMN id",
    )
    assert rest.sql("SELECT * FROM copied") == [["x1", None], ["x2", None]]
    described = [(row["name"], row["type"], row["comment"]) for row in rest.emulator.admin("DESCRIBE TABLE copied")]
    assert described == [('a "b', "VARCHAR(16777216)", None), ("S", "DATE", "new")]
    assert rest.emulator.admin("SHOW TABLES LIKE 'copied'")[0]["comment"] == "kept"


@pytest.mark.parametrize(
    ("member", "code"),
    [
        ("SELECT MAX(n) + 1 FROM r", "002000"),
        ("SELECT n + 1 FROM r GROUP BY n", "002000"),
        ("SELECT DISTINCT n + 1 FROM r", "002000"),
        ("SELECT ROW_NUMBER() OVER (ORDER BY n) FROM r", "002000"),
        ("(SELECT n + 1 FROM r LIMIT 1)", "002000"),
        ("SELECT id FROM a LEFT JOIN r ON id = n", "002000"),
        ("SELECT id FROM a WHERE id IN (SELECT n + 1 FROM r)", "002000"),
        ("SELECT x.n + 1 FROM r x, r y", "002000"),
        ("SELECT 'x' FROM r", "001112"),
        ("SELECT n, n FROM r", "001789"),
        ("SELECT n FROM r", "000002"),
    ],
)
def test_a_recursive_member_only_projects_filters_and_joins_and_must_end(rest, member, code):
    assert rest.error(f"WITH RECURSIVE r (n) AS (SELECT 1 UNION ALL {member}) SELECT * FROM r") == code


@pytest.mark.parametrize(
    "value",
    [
        "n",
        "n::FLOAT",
        "n::VARCHAR",
        "n > 1",
        "TO_VARIANT(n)",
        "IFF(n > 1, PARSE_JSON('null'), TO_VARIANT(n))",
        "HEX_DECODE_BINARY('0' || n)",
        "DATEADD('day', n, '1970-01-01'::DATE)",
        "TO_TIME(TO_TIMESTAMP_NTZ(n, 9))",
        "TO_TIMESTAMP_NTZ(n, 9)",
        "TO_TIMESTAMP_TZ(n, 9)",
    ],
)
def test_lead_skips_nulls_of_every_type(rest, value):
    rows = f"SELECT $1 AS id, $2 AS n, {value} AS x FROM (VALUES (1, 1), (2, 2), (3, NULL), (4, NULL))"
    values = rest.sql(f"SELECT x FROM ({rows}) ORDER BY id")
    lead = "LEAD(x) IGNORE NULLS OVER (PARTITION BY id > 0 ORDER BY id DESC)"
    assert rest.sql(f"SELECT {lead} FROM ({rows}) ORDER BY id") == [[None], values[0], values[1], values[1]]


def test_variants_and_booleans_partition_join_and_flatten(rest):
    rows = """WITH x AS (SELECT $1 AS id, PARSE_JSON($2) AS v
        FROM (VALUES (1, '["a", "b"]'), (2, '[ "a","b" ]'), (3, 'null'), (4, NULL), (5, '["b", 1]')))"""
    counts = [["2"], ["2"], ["1"], ["1"], ["1"]]
    assert rest.sql(f"{rows} SELECT COUNT(*) OVER (PARTITION BY v, id < 5) FROM x ORDER BY id") == counts
    on = "x.v IS NOT DISTINCT FROM y.v AND (x.v IS NULL) IS NOT DISTINCT FROM (y.id = 4)"
    assert rest.sql(f"{rows} SELECT COUNT_IF(y.id > 0) FROM x JOIN x y ON {on} GROUP BY x.id ORDER BY x.id") == counts
    flattened = f"{rows} SELECT DISTINCT f.value::VARCHAR FROM x, LATERAL FLATTEN(INPUT => x.v) f ORDER BY 1"
    assert rest.sql(flattened) == [["1"], ["a"], ["b"]]
