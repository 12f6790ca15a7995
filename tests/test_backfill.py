"""`snowsink backfill`: exports land as the stream would have brought them, once, and lose to every change."""

import csv
import gzip
import io
import json
import uuid
from datetime import UTC, date, datetime, time
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from harness import CorpusSet, change, write_dump

TYPES = {"credit": "decimal(10,2)", "signed_up": "date", "seen_at": "timestamptz"}
CONFIG = {"tables": {"ITEMS": {"columns": {name: {"type": declared} for name, declared in TYPES.items()}}}}
PEOPLE = [
    {"id": 1, "name": 'Zoë, "Z"', "active": True, "credit": 1234.5, "signed_up": "2024-01-02"},
    {"id": 2, "name": None, "active": False, "credit": -7.25, "signed_up": "2024-03-25"},
    {"id": 3, "name": "two\nlines", "active": None, "credit": None, "signed_up": None},
]
HEADER = "id,name,active,credit,signed_up,seen_at\n"
PLAIN = (
    HEADER + '1,"Zoë, ""Z""",true,1234.50,2024-01-02,2024-01-02T10:00:00Z\n'
    "2,,false,-7.25,2024-03-25,2024-01-02T10:00:00Z\n"
    '3,"two\nlines",,,,2024-01-02T10:00:00Z\n'
)
SMALL_BATCHES = {"tuning": {"batch_kb": 16, "status_interval_ms": 20}}


@pytest.fixture
def quick(start_emulator):
    return start_emulator("--commit-delay-ms", 0)


def stream(target, path, records, config=None):
    target.run("--from", write_dump(path / "dump.jsonl", records), config=[SMALL_BATCHES, config])


def stream_people(target, path):
    stream(target, path, [change("c", row | {"seen_at": "2024-01-02T10:00:00Z"}) for row in PEOPLE], CONFIG)


def backfill(target, *arguments, table="ITEMS", config=None, code=0):
    return target.command("backfill", "--table", table, *arguments, config=[SMALL_BATCHES, config], code=code)


def saved(path, content):
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def rewritten(line_end="\n", **dialect):
    out = io.StringIO()
    csv.writer(out, lineterminator=line_end, **dialect).writerows(csv.reader(io.StringIO(PLAIN)))
    return out.getvalue()


def numbered(path, rows):
    return saved(path, "id,name\n" + "".join(f"{n},item {n}\n" for n in range(rows)))


def hashes(target, table, condition):
    return {row["H"] for row in target.sql(f"SELECT __HASH AS H FROM {table} WHERE {condition}")}


def test_csv_of_real_tables_gets_the_hashes_of_their_streamed_rows(quick, tmp_path):
    corpus = CorpusSet("pg-types")
    whole = ["numbers", "arrays", "typed_key", "Odd Names"]
    topics = ",".join(corpus.tables[table]["topic"] for table in whole)
    quick.run("--from", corpus.dump, "--topics", topics, config=SMALL_BATCHES)

    for name in whole:
        table, lines = corpus.target_table(name), (corpus.folder / "expected" / f"{name}.jsonl").read_bytes()
        changed = [cell["key"] for cell in corpus.differences(name)]
        rows = [row for row in map(json.loads, lines.splitlines()) if {"id": row.get("id")} not in changed]
        texts = [{key: json.dumps(v) if isinstance(v, list | bool) else v for key, v in row.items()} for row in rows]
        with (tmp_path / "export.csv").open("w", newline="") as file:
            writer = csv.writer(file)
            writer.writerow(rows[0])
            writer.writerows(["\\N" if value is None else value for value in row.values()] for row in texts)
        backfill(quick, tmp_path / "export.csv", "--null", "\\N", table=table)
        loaded = hashes(quick, f"{table}_APPEND", "__PARTITION = -1 AND __RESCUED IS NULL")
        assert len(loaded) >= 2, name
        assert loaded <= hashes(quick, f"{table}_APPEND", "__PARTITION >= 0"), name


def test_every_parquet_type_lands_as_the_stream_brings_it(quick, tmp_path):
    moment = datetime(2024, 1, 2, 3, 4, 5, 678000)
    # The declared type, what Debezium sends, and the same value in Parquet.
    columns = {
        "id": ("integer", 7, pa.array([7], pa.int16())),
        "big": ("bigint unsigned", -1, pa.array([2**64 - 1], pa.uint64())),
        "real": ("real", 0.1, pa.array([0.1], pa.float32())),
        "total": ("decimal(12,2)", "BNI=", pa.array([Decimal("12.3400")], pa.decimal128(10, 4))),
        "from_pandas": ("integer", 5, pa.array([5.0])),
        "code": ("uuid", str(uuid.UUID(int=9)), pa.array([uuid.UUID(int=9).bytes], pa.uuid())),
        "label": ("string", "x", pa.array(["x"]).dictionary_encode()),
        "blob": ("bytes", "AP8=", pa.array([b"\x00\xff"], pa.large_binary())),
        "day": ("date", 19724, pa.array([date(2024, 1, 2)])),
        "clock": ("time", 3_600_000_001, pa.array([time(1, 0, 0, 1)])),
        "local": ("timestamp", 1704164645678000, pa.array([moment], pa.timestamp("ms"))),
        "instant": (
            "timestamptz",
            "2024-01-02T03:04:05.678Z",
            pa.array([moment.replace(tzinfo=UTC)], pa.timestamp("ns", "Europe/Paris")),
        ),
        "document": ("json", '{"a": [1]}', pa.array(['{"a": [1]}'])),
        "days": ("date[]", [19724, None], pa.array([[date(2024, 1, 2), None]])),
        "point": ("variant", {"x": 1, "y": "b"}, pa.array([{"x": 1, "y": "b"}])),
        "secret": ("decimal(6,2)", "AJY=", pa.array([Decimal("1.5")])),
    }
    rules = {name: {"type": declared} for name, (declared, _, _) in columns.items()}
    rules["secret"] |= {"hash": "sha256"}
    rules["title"] = rules.pop("label") | {"from": "label"}
    config = {"tables": {"ITEMS": {"columns": rules, "exclude": ["hidden"]}}}
    stream(quick, tmp_path, [change("c", {name: sent for name, (_, sent, _) in columns.items()})], config)
    arrays = {name.upper(): array for name, (_, _, array) in columns.items()} | {"Hidden": pa.array(["no"])}
    pq.write_table(pa.table(arrays), tmp_path / "export.bin")

    backfill(quick, tmp_path / "export.bin", config=config)
    loaded, streamed = quick.sql("SELECT * FROM ITEMS_APPEND ORDER BY __PARTITION")
    own = ["__OP", "__SOURCE_TS_MS", "__PARTITION", "__OFFSET", "__POPSINK_TS_MS", "__SNOWFLAKE_TS_MS", "__SCHEMA_ID"]
    assert [loaded[name] for name in own[:4]] == ["R", 0, -1, 0]
    assert loaded | dict.fromkeys(own) == streamed | dict.fromkeys(own)
    assert "HIDDEN" not in loaded and loaded["TITLE"] == "x" and len(loaded["SECRET"]) == 64


def test_csv_gives_the_same_rows_however_it_was_saved(quick, tmp_path):
    stream_people(quick, tmp_path)
    european = (
        "Report of March\n\nID;Name;Active;Credit;Signed Up;Seen At;\n"
        '1;"Zoë, ""Z""";TRUE;1.234,50;02.01.2024;2024-01-02 11:00:00+01;\n;;;;;;\n'
        "2;;FALSE;-7,25;25.03.2024;2024-01-02 10:00:00 UTC;\n"
        '3;"two\nlines";;;;2024-01-02 15:30:00 +05:30;\n'
    )
    variants = [
        PLAIN,
        "\ufeff" + rewritten("\r\n") + "\r\n\r\n",
        rewritten("\r\n", delimiter=";").replace("\r\n", "\r").rstrip(),
        rewritten(delimiter="\t").encode("utf-16"),
        rewritten(quoting=csv.QUOTE_ALL),
        gzip.compress(("sep=|\n" + rewritten(delimiter="|")).encode()),
        PLAIN.replace("2,,", "2,\\N,").replace(",,,,", ",\\N,\\N,\\N,"),
        PLAIN.replace("2024-01-02,", "1/2/2024,").replace("2024-03-25", "3/25/2024").replace("1234.50", '"1,234.5"'),
        european,
    ]
    files = [saved(tmp_path / f"{n}.csv", variant) for n, variant in enumerate(variants)]
    backfill(quick, "--again", *files, config=CONFIG)
    copies = quick.sql("SELECT COUNT(*) AS N FROM ITEMS_APPEND GROUP BY __HASH")
    assert copies == [{"N": len(variants) + 1}] * len(PEOPLE)


def test_csv_that_is_ambiguous_or_broken_is_refused_before_any_row_is_loaded(quick, tmp_path):
    stream_people(quick, tmp_path)
    good = "1,a,true,1,2024-01-02,2024-01-02T10:00:00Z\n"
    for content, message in [
        ("id,signed_up\n1,01/02/2024\n", "line 2, column `signed_up`: `01/02/2024` could have the day or the month"),
        ("id;credit\n1;1.250\n", "could have a decimal mark or a thousands separator; give --decimal-mark"),
        ("id,name\n1,NULL\n", "`NULL` could be text or no value; give --null"),
        ("id,seen_at\n1,2024-01-02 10:00\n", "has no offset; say where it is meant with --time-zone"),
        ("id,credit\n1,1.239\n", "has more than the column's 2 decimal places"),
        ("id\n1.23457E+11\n", "has lost digits"),
        (HEADER + good * 2000 + "Total,,,3,,\n", "line 2002, column `id`: `Total` is no integer"),
        (HEADER + good + "2,b\n", "line 3: the row has 2 field(s), and the header has 6"),
        (HEADER + good + '2,"b\n', "line 3: a quote is never closed"),
        ("id,name\n1,Zoë\n".encode("latin-1"), "line 2: the text is not UTF-8"),
        ("id,name,NAME\n1,a,b\n", "columns 2 and 3 are both `name`"),
        ("name\na\n", "no values for `id`, which is in the table's key"),
        (good, "names no column of the table"),
        ("", "the file is empty"),
        (b"PAR1" + bytes(40), "cannot read it as Parquet"),
    ]:
        assert message in backfill(quick, saved(tmp_path / "bad.csv", content), config=CONFIG, code=1).stderr
    assert "there is no file" in backfill(quick, tmp_path / "absent.csv", code=2).stderr
    assert quick.count("ITEMS_APPEND") == len(PEOPLE)

    told = "id;name;credit;signed_up;seen_at\n7;NULL;1.250;01/02/2024;2024-07-01 12:00\n8;;many;;\n;x;;;\n"
    flags = ["--decimal-mark=comma", "--date-order=day-first", "--time-zone=+02:00", "--null=NULL", "--lenient"]
    assert "skipped line 4" in backfill(quick, saved(tmp_path / "told.csv", told), *flags, config=CONFIG).stderr
    rows = quick.sql("SELECT NAME, CREDIT, SIGNED_UP, SEEN_AT, __RESCUED FROM ITEMS WHERE ID > 3 ORDER BY ID")
    assert [list(row.values()) for row in rows] == [
        [None, "1250.00", "2024-02-01", "2024-07-01T10:00:00Z", None],
        ["", None, None, None, {"CREDIT": "many"}],
    ]


@pytest.mark.parametrize("mode", ["dynamic", "merge"])
def test_a_streamed_change_or_delete_wins_whether_it_came_before_or_after(local, tmp_path, mode):
    config = {"defaults": {"current": mode}}
    before = [change("u", {"id": 0, "name": "changed"}), change("d", {"id": 1, "name": ""})]
    after = [change("u", {"id": 2, "name": "changed"}), change("d", {"id": 3, "name": ""})]
    stream(local, tmp_path, before, config)
    pq.write_table(pa.table({"id": range(5), "name": ["exported"] * 5, "extra": [9] * 5}), tmp_path / "a.parquet")
    backfill(local, tmp_path / "a.parquet", config=config)
    stream(local, tmp_path, before + after, config)
    rows = local.sql("SELECT ID, NAME, EXTRA FROM ITEMS ORDER BY ID")
    assert [list(row.values()) for row in rows] == [[0, "changed", None], [2, "changed", None], [4, "exported", 9]]


@pytest.mark.parametrize("mode", ["dynamic", "merge"])
def test_a_backfill_beside_a_running_sink_takes_none_of_its_rows_or_channels(rig, processes, tmp_path, mode):
    config = {"defaults": {"current": mode}}
    rig.add(3)
    sink = rig.start(config)
    rig.settle(sink)
    pq.write_table(pa.table({"id": range(1, 1001), "name": ["exported"] * 1000, "extra": [9] * 1000}), tmp_path / "a")
    rig.emulator.fault("hang", route="append", matching="BACKFILL")
    options = rig.emulator.options(rig.config(config, SMALL_BATCHES))
    backfill = processes.start("backfill", "--table", "ITEMS", tmp_path / "a", *options)
    rig.wait_for_fault(backfill)
    rig.add(3, colour="red")
    sink.wait_until(lambda: 6 in rig.ids(), "streamed rows while the backfill waits")
    rig.emulator.clear_faults()
    rig.add(3)
    assert backfill.wait() == 0, backfill.log

    rig.expected["ITEMS"] += range(1, 1001)
    rig.add(3)
    sink.wait_until(lambda: rig.kafka.lag() == 0, "the last rows")
    rig.finish(sink)
    if mode == "dynamic":
        rig.emulator.refresh("ITEMS")
    else:
        rig.once(config)
    rows = rig.emulator.sql("SELECT NAME, COLOUR, EXTRA FROM ITEMS ORDER BY ID")
    streamed = [[f"item {n} ", "red" if 4 <= n <= 6 else None, None] for n in range(1, 13)]
    assert [list(row.values()) for row in rows] == streamed + [["exported", None, 9]] * 988


def test_a_backfill_may_come_before_the_stream(local, tmp_path):
    assert "ID NUMBER(38,0)" in backfill(local, numbered(tmp_path / "a.csv", 3)).stderr
    assert local.count("ITEMS") == 3
    stream(local, tmp_path, [change("u", {"id": 0, "name": "changed"}), change("d", {"id": 1, "name": ""})])
    assert local.sql("SELECT NAME FROM ITEMS ORDER BY ID") == [{"NAME": "changed"}, {"NAME": "item 2"}]


def test_the_same_file_adds_nothing_even_after_its_token_has_expired(quick, tmp_path):
    config = {"defaults": {"current": "none"}, "tables": {"ITEMS": {"key": ["id"]}}}
    first, copy = numbered(tmp_path / "a.csv", 300), numbered(tmp_path / "copy.csv", 300)
    backfill(quick, first, copy, config=config)
    assert "300 had been loaded before" in backfill(quick, copy, config=config).stderr
    quick.control("expire_channels", matching="BACKFILL")
    assert "300 had been loaded before" in backfill(quick, first, config=config).stderr
    assert quick.count("ITEMS_APPEND") == 300

    # Its beginning alone is another export.
    backfill(quick, numbered(tmp_path / "shorter.csv", 299), config=config)
    backfill(quick, "--again", first, config=config)
    assert quick.count("ITEMS_APPEND") == 899


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_a_killed_backfill_resumes_through_faults_and_lands_each_row_once(quick, processes, tmp_path, suffix):
    rows, file = 5000, tmp_path / f"a.{suffix}"
    if suffix == "csv":
        numbered(file, rows)
    else:
        pq.write_table(pa.table({"id": range(rows), "name": [f"item {n}" for n in range(rows)]}), file, 700)
    config = {"defaults": {"current": "none"}, "tables": {"ITEMS": {"key": ["id"]}}}
    quick.fault("hang", route="append", after=1)
    killed = processes.start("backfill", "--table", "ITEMS", file, *quick.options([SMALL_BATCHES, config]))
    killed.wait_until(lambda: quick.count("ITEMS_APPEND"), "the first rows")
    killed.kill()
    quick.clear_faults()
    assert quick.count("ITEMS_APPEND") < rows

    quick.fault("lose_reply", route="append", times=1)
    quick.fault("invalidate", route="append", after=1, times=1)
    quick.fault("expire_tokens", route="append", after=2, times=1)
    backfill(quick, file, config=config)
    assert quick.clear_faults() == 3
    landed = quick.sql("SELECT COUNT(*) AS N, COUNT(DISTINCT ID) AS IDS FROM ITEMS_APPEND WHERE ID = __OFFSET")
    assert landed == [{"N": rows, "IDS": rows}]


def test_merges_are_held_until_a_backfill_has_ended(quick, processes, tmp_path):
    config = {"defaults": {"current": "merge"}}
    stream(quick, tmp_path, [change("c", {"id": 1, "name": "a"})], config)

    def is_held():
        return "held_until_ms" in quick.admin("SHOW STREAMS")[0]["comment"]

    quick.fault("status", route="append", status=403)
    backfill(quick, numbered(tmp_path / "a.csv", 3), config=config, code=1)
    assert not is_held()

    quick.clear_faults()
    quick.fault("hang", route="append")
    loading = processes.start("backfill", "--table", "ITEMS", tmp_path / "a.csv", *quick.options(config))
    loading.wait_until(is_held, "the hold")
    quick.clear_faults()
    assert (loading.wait(), is_held(), quick.count("ITEMS")) == (0, False, 3)


def test_rows_that_snowflake_rejects_fail_the_backfill(quick, tmp_path):
    quick.sql("CREATE TABLE ITEMS_APPEND (ID NUMBER, NAME VARCHAR NOT NULL)")
    file = saved(tmp_path / "a.csv", "id,name\n1,a\n2,\n")
    assert "Snowflake rejected 1 row(s)" in backfill(quick, file, code=1).stderr
    assert quick.count("ITEMS_APPEND") == 1


def test_a_new_table_gets_the_types_of_the_clean_file_from_other_spellings(quick, tmp_path):
    clean = (
        "id,credit,big,day,seen,stock,phone\n"
        "1,12.5,1234,2024-01-31,2024-01-31T10:00:00,5,+33612345678\n"
        "2,1234.25,5,2024-02-01,2024-02-01T00:00:00,,+33612345679\n"
    )
    european = (
        "id;credit;big;day;seen;stock;phone\n"
        "1;12,5;1.234;31/01/2024;31/01/2024 10:00;5;+33612345678\n"
        "2;1.234,25;5;01/02/2024;01/02/2024;N/A;+33612345679\n"
    )
    found = []
    for table, text in [("CLEAN", clean), ("EUROPEAN", european)]:
        config = {"defaults": {"current": "none"}}
        log = backfill(quick, saved(tmp_path / "a.csv", text), table=table, config=config).stderr
        assert "CREDIT NUMBER(38,2), BIG NUMBER(38,0), DAY DATE, SEEN TIMESTAMP_NTZ" in log and "PHONE VARCHAR" in log
        found.append(hashes(quick, f"{table}_APPEND", "TRUE"))
    assert found[0] == found[1]


def test_a_new_table_is_not_made_from_values_with_two_readings_or_from_a_totals_row(quick, tmp_path):
    for text, cause in [
        ("id,day\n1,01/02/2024\n", "line 2, column `day`: `01/02/2024` could have the day or the month first"),
        ("id,day\n1,31/01/24\n", "`31/01/24` could be text, or a date"),
        ("id;n\n1;1.250\n", "give --decimal-mark"),
        ('id,n\n1,"12,5"\n', "`12,5` could be text, or a number"),
        ("id,n\n,kg\n1,5\n2,6\n3,7\n", "line 2, column `n`: `kg` is the only text in its column"),
        ("id,n\n1,5\n2,6\nTotal,11\n", "line 4: `Total` seems to begin a row of totals"),
        ("id,n\n1,5\n2,6\nYhteensä,11\n", "line 4: `Yhteensä` seems to begin a row of totals"),
        ("code,n\na,5\nb,6\nGrand total:,11\n", "seems to begin a row of totals"),
    ]:
        assert cause in backfill(quick, saved(tmp_path / "a.csv", text), code=1).stderr
    backfill(quick, "--lenient", saved(tmp_path / "a.csv", "id,n\n1,5\n2,NaN\nTotal,11\n"))
    assert quick.sql("SELECT SUM(ID) AS IDS, SUM(N) AS N FROM ITEMS_APPEND") == [{"IDS": 3, "N": 5}]
