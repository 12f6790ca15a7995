"""A backfill of ten million orders from PostgreSQL, beside the Avro stream of the same table."""

import subprocess

import tomli_w

from devenv.live_cdc import DATABASE, Postgres
from devenv.system import LOOPBACK
from harness.snowsink import merged

from .cost import UNPACED, WORKLOADS, Figures, medians, sink
from .rig import ORDERS, RELEASE, Rig, Topics, check_count

ROWS = 10_000_000


def fill(postgres: Postgres) -> None:
    """The rows that the corpus's workload leaves, again and again under new ids."""
    script = ORDERS / "workload.sql"
    subprocess.run([*postgres.psql(), "--set=ON_ERROR_STOP=1", f"--file={script}"], check=True, capture_output=True)
    names = "SELECT string_agg(attname, ', ' ORDER BY attnum) FROM pg_attribute WHERE attrelid = 'orders'::regclass"
    others = postgres.execute(f"{names} AND attnum > 1").strip()
    postgres.execute(f"""
        ALTER TABLE orders RENAME TO sample;
        CREATE UNLOGGED TABLE orders AS SELECT 4100000000 + row_number() OVER () AS id, {others}
        FROM generate_series(0, {ROWS} / (SELECT count(*) FROM sample)) AS n,
          LATERAL (SELECT * FROM sample WHERE n >= 0 OFFSET 0) AS sample LIMIT {ROWS};
        ALTER TABLE orders ADD PRIMARY KEY (id); ANALYZE orders
    """)


def load(rig: Rig, postgres: Postgres) -> Figures:
    """From start to exit. The database's own CPU is left out, as the broker's is for the stream."""
    url = f"postgresql://postgres@{LOOPBACK}:{postgres.port()}/{DATABASE}"
    with rig.emulator("--tls", "--no-rate-limit") as emulator:
        config = emulator.folder / "backfill.toml"
        config.write_text(tomli_w.dumps(merged([emulator.config, UNPACED])))
        command = ["backfill", "--config", str(config), "--table", "ORDERS", "--source", url]
        cost = rig.start(RELEASE / "snowsink", *command).wait()
        check_count(emulator, Topics("", ["orders"], 1, ROWS))
    return {
        "cpu_us_per_row": cost.cpu_seconds / ROWS * 1e6,
        "rows_per_second": ROWS / cost.wall_seconds,
        "peak_mib": cost.peak_mib,
    }


def beside_the_stream(rig: Rig, rounds: int) -> Figures:
    postgres, topics = Postgres(rig.folder), rig.filled(*WORKLOADS["avro"])
    try:
        postgres.start()
        fill(postgres)
        return medians(
            rounds, lambda: load(rig, postgres) | {"avro_cpu_us_per_row": sink(rig, topics)["cpu_us_per_row"]}
        )
    finally:
        postgres.erase()
        rig.delete(topics)
