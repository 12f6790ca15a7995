"""Faults of Snowflake, of the consumer group and of the sink itself lose no row and double none."""

import re
import signal
import time

import pytest
from confluent_kafka import Producer

from harness import Record, change, write_dump
from harness.records import START_MS
from harness.rig import ITEMS, LITTLE_MEMORY, QUICK, metric, page, properties

SHORT_LEASH = properties(session_timeout_ms=2500, heartbeat_interval_ms=200, max_poll_interval_ms=2500)
# The budget can be passed by what one fetch brings.
SMALL_FETCHES = properties(fetch_max_bytes=100_000, message_max_bytes=100_000, queued_min_messages=10)


def streaming(rig, rows, *config, partitions=1):
    rig.add(rows, partitions=partitions)
    sink = rig.start(*config)
    rig.settle(sink)
    return sink


def leave_uncommitted(rig, sink, rows):
    rig.emulator.set(stall_commits=True)
    rig.add(rows)
    sink.wait_until(lambda: rig.uncommitted() == rows, "the appends")


def invalidate(rig):
    assert rig.emulator.control("invalidate")["channels"] > 0
    rig.emulator.set(stall_commits=False)


def hold_back(rig, sink):
    """Appends hang until so much waits that the partition pauses."""
    rig.emulator.fault("hang", route="append")
    rig.add(300, noise=2000)
    sink.wait_until(lambda: metric(sink, "queued_bytes") > 64 << 10, "the pause")


def test_rows_that_come_during_a_slow_reopen_do_not_move_the_rewind(rig):
    sink = streaming(rig, 71)
    leave_uncommitted(rig, sink, 10)
    rig.emulator.fault("delay", route="open", ms=600, times=1)
    invalidate(rig)
    rig.wait_for_fault(sink)
    rig.add(10)
    rig.finish(sink)


def test_rows_discarded_by_an_invalidation_are_not_taken_for_handled(rig):
    sink = streaming(rig, 100)
    leave_uncommitted(rig, sink, 110)
    invalidate(rig)
    rig.finish(sink)


def test_a_channel_invalidated_before_its_first_commit_keeps_its_first_batch(rig):
    rig.add(20)
    rig.emulator.fault("invalidate", times=1)
    rig.once()
    assert rig.emulator.clear_faults() == 1
    rig.assert_exact()


def test_a_tombstone_right_after_the_token_does_not_stall_the_recovery(rig):
    sink = streaming(rig, 5)
    delete = change("d", {"id": 1}, ts_ms=START_MS + 5)
    rig.kafka.produce([delete])
    rig.expected["ITEMS"].append(1)
    sink.wait_until(lambda: rig.kafka.lag() == 0, "the delete")
    rig.emulator.fault("invalidate", times=1)
    rig.kafka.produce([Record(ITEMS, delete.key, None), *rig.events(5)])
    rig.finish(sink)
    assert rig.emulator.clear_faults() == 1


@pytest.mark.parametrize(
    "quirks", [["resend_stored_twice"], ["resend_refused"]], ids=["resend doubled", "resend refused"]
)
def test_an_append_whose_reply_was_lost_lands_once(rig, tmp_path, quirks):
    rig.emulator.set(quirks=quirks)
    rig.emulator.fault("lose_reply", route="append", after=1, times=2)
    dump = write_dump(tmp_path / "dump", rig.events(100))
    rig.emulator.run("--from", dump, config=[QUICK, {"tuning": {"batch_kb": 2}}])
    assert rig.emulator.clear_faults() == 2
    rig.assert_exact()


def test_a_channel_that_commits_nothing_is_reopened(rig):
    sink = streaming(rig, 5, {"tuning": {"commit_timeout_seconds": 1}})
    rig.emulator.fault("slow_commit", ms=600_000, times=1)
    rig.add(5)
    rig.finish(sink)
    assert "has committed nothing" in sink.log


def test_a_row_after_a_long_silence_commits_with_no_more_traffic(rig):
    sink = streaming(rig, 1)
    rig.emulator.control("advance", seconds=31 * 86400)
    assert not rig.emulator.channels()
    rig.emulator.control("expire_tokens")
    rig.add(1)
    rig.finish(sink)


def test_one_404_from_the_status_call_is_outlived_with_no_more_traffic(rig):
    sink = streaming(rig, 1)
    sink.wait_until(lambda: metric(sink, "rows_total") == 1, "the first commit")
    rig.emulator.fault("status", route="status", status=404, times=1)
    rig.add(5)
    rig.wait_for_fault(sink)
    sink.wait_until(lambda: rig.kafka.lag() == 0, "the group's commit")
    rig.finish(sink)


def test_after_a_410_the_host_is_looked_up_again_and_the_token_decides(rig):
    sink = streaming(rig, 10)
    leave_uncommitted(rig, sink, 10)
    rig.emulator.fault("status", route="append", status=410, times=1)
    rig.add(10)
    sink.wait_until(lambda: len(rig.emulator.requests("hostname")) == 2, "the second look-up")
    rig.emulator.set(stall_commits=False)
    rig.finish(sink)


def test_revoked_credentials_fail_the_health_check_and_move_no_offset(rig):
    sink = streaming(rig, 5)
    sink.wait_until(lambda: metric(sink, "rows_total") == 5, "the first commit")
    rig.emulator.fault("status", status=401)
    rig.add(5)
    sink.wait_until(lambda: page(sink, "/readyz")[0] == 503, "the failed check")
    assert "401" in page(sink, "/readyz")[1]
    sink.stop()
    assert rig.kafka.lag() == 5
    rig.emulator.clear_faults()
    rig.once()
    rig.assert_exact()


def test_429_for_longer_than_the_poll_limit_costs_no_rebalance(rig):
    sink = streaming(rig, 5, SHORT_LEASH, LITTLE_MEMORY, SMALL_FETCHES)
    rig.emulator.fault("status", route="append", status=429)
    # A worker can pass three quarters of the budget by one poll, so 512 of these must fit the last quarter.
    rig.add(6000, noise=250)
    rig.wait_for_fault(sink)
    time.sleep(3)
    assert metric(sink, "table_state", "retrying") == 1
    assert 0 < metric(sink, "queued_bytes") <= 1 << 20
    rig.emulator.clear_faults()
    rig.settle(sink)
    assert "partition(s)" not in sink.log
    assert len(rig.emulator.requests("open")) == 1


def test_slow_opens_of_many_channels_cost_no_rebalance(rig):
    for table in range(5):
        rig.add(40, topic=f"shop.public.table{table}", partitions=8)
    rig.emulator.fault("delay", route="open", ms=1000)
    sink = rig.start(SHORT_LEASH)
    rig.settle(sink)
    assert "partition(s)" not in sink.log
    assert rig.emulator.clear_faults() <= 2 * 40


def test_a_rewind_while_paused_goes_on_at_the_token(rig):
    sink = streaming(rig, 10, LITTLE_MEMORY)
    leave_uncommitted(rig, sink, 10)
    hold_back(rig, sink)
    invalidate(rig)
    rig.emulator.clear_faults()
    rig.finish(sink)


def test_pauses_resumes_and_a_new_topic_write_no_offset_twice(rig):
    sink = streaming(rig, 10, LITTLE_MEMORY, properties(topic_metadata_refresh_interval_ms=500))
    for topic in ["shop.public.second", "shop.public.third"]:
        hold_back(rig, sink)
        rig.add(10, topic=topic)
        rig.emulator.clear_faults()
        rig.settle(sink)
    rig.finish(sink)


def test_a_paused_partition_that_comes_back_starts_from_the_fresh_token(rig):
    frozen = streaming(rig, 10, LITTLE_MEMORY, SHORT_LEASH)
    hold_back(rig, frozen)
    frozen.popen.send_signal(signal.SIGSTOP)
    rig.emulator.clear_faults()
    rig.once(SHORT_LEASH)
    rig.assert_exact()
    frozen.popen.send_signal(signal.SIGCONT)
    rig.add(10)
    rig.finish(frozen)


def test_a_group_offset_beyond_the_token_skips_nothing(rig):
    rig.add(50)
    rig.once()
    rig.add(100, noise=2000)
    rig.commit_for_the_group(80)
    rig.once(LITTLE_MEMORY)
    rig.assert_exact()


def test_every_cold_start_goes_on_at_the_stored_token(rig):
    for _ in range(3):
        rig.add(20, partitions=3)
        assert "WARN" not in rig.once()
        rig.assert_exact()
        rig.lose_group_offsets()


def test_repeated_rebalances_bring_no_stray_error_or_row(rig):
    stays = streaming(rig, 40, SHORT_LEASH, partitions=4)
    for _ in range(2):
        joins = rig.start(SHORT_LEASH)
        rig.add(40)
        joins.wait_until(lambda sink=joins: metric(sink, "partitions") == 2, "its share")
        rig.add(40)
        rig.finish(joins)
        assert "WARN" not in joins.log and "ERROR" not in joins.log
    rig.add(40)
    rig.finish(stays)
    assert "WARN" not in stays.log and "ERROR" not in stays.log


def test_a_restart_among_markers_and_aborted_records_lands_committed_rows_once(rig):
    rig.kafka.create(ITEMS)
    producer = Producer({"bootstrap.servers": rig.kafka.address, "transactional.id": rig.kafka.tag, "log_level": 2})
    producer.init_transactions(60)

    def transaction(records, end):
        producer.begin_transaction()
        for record in records:
            producer.produce(rig.kafka.topic(ITEMS), record.value, record.key)
        producer.flush()
        end(60)

    for _ in range(2):
        transaction(rig.events(5), producer.commit_transaction)
        transaction([change("c", {"id": -1})] * 3, producer.abort_transaction)
        rig.once()
        rig.lose_group_offsets()
    rig.assert_exact()


def test_a_restart_in_a_compaction_hole_goes_on_at_the_next_record(rig, tmp_path):
    records = rig.events(6)
    for record, offset in zip(records, [3, 4, 90, 200, 201, 5000], strict=True):
        record.offset = offset
    rig.emulator.run("--from", write_dump(tmp_path / "before", records[:3]), config=QUICK)
    rig.emulator.run("--from", write_dump(tmp_path / "compacted", records[1:2] + records[3:]), config=QUICK)
    rig.assert_exact()


def test_a_stalled_snowflake_stops_the_reading_of_many_partitions_within_the_budget(rig):
    rig.add(800, partitions=100, noise=2000)
    rig.emulator.fault("hang", route="append")
    sink = rig.start(LITTLE_MEMORY, SMALL_FETCHES)
    sink.wait_until(lambda: metric(sink, "queued_bytes") > 512 << 10, "half of the budget")
    time.sleep(1)
    assert metric(sink, "queued_bytes") <= 1 << 20
    rig.emulator.clear_faults()
    rig.finish(sink)


def test_a_table_of_1000_columns_with_slow_commits_holds_nothing_per_commit(rig):
    rig.emulator.set(stall_commits=True)
    rig.add(40, **{f"column{n}": n for n in range(1000)})
    sink = rig.start(LITTLE_MEMORY)
    sink.wait_until(lambda: rig.uncommitted() == 40, "every append")
    assert len(rig.emulator.requests("append")) > 5
    sink.wait_until(lambda: metric(sink, "queued_bytes") == 0, "the bodies to be freed")
    rig.emulator.set(stall_commits=False)
    rig.finish(sink)


def test_a_full_prefetch_queue_does_not_stall_the_next_fetch(rig):
    # Each fetch brings one record and fills the queue. At a second each, the run's time limit would pass.
    for _ in range(100):
        rig.add(1, noise=600)
    rig.once(properties(queued_min_messages=1, max_partition_fetch_bytes=1000, fetch_min_bytes=1))
    rig.assert_exact()


def test_a_column_added_between_flushes_lands_with_every_offset_once(rig):
    rig.add(100)
    rig.add(100, colour="red")
    rig.once({"tuning": {"batch_kb": 1}})
    rig.assert_exact()
    assert rig.column("COLOUR").count("red") == 100


def test_old_schemas_after_a_restart_only_ever_add_columns(rig):
    for fields in [{"a": 1}, {"a": 1, "b": 2}, {"a": 1}]:
        rig.add(2, **fields)
    rig.once()
    for fields in [{}, {"a": 1, "b": 2}, {"c": 3}]:
        rig.add(2, **fields)
    rig.once()
    rig.assert_exact()
    assert [len(list(filter(None, rig.column(name)))) for name in "ABC"] == [8, 4, 2]
    altered = [sql for sql in rig.emulator.statements() if sql.startswith(("ALTER", "DROP", "CREATE OR"))]
    assert {re.match(r"ALTER TABLE \S+ (\w+ \w+)|", sql)[1] for sql in altered} == {"ADD COLUMN", "SET COMMENT"}


def test_a_restart_with_the_same_settings_replaces_nothing(rig):
    dynamic = {"defaults": {"current": "dynamic"}}
    rig.add(5)
    rig.once(dynamic)
    before = len(rig.emulator.statements())
    rig.add(5)
    assert "WARN" not in rig.once(dynamic)
    assert {sql.split()[0] for sql in rig.emulator.statements()[before:]} <= {"SHOW", "DESCRIBE", "SELECT"}
    rig.assert_exact()


def test_a_binary_format_that_changes_under_a_running_sink_ends_it(rig):
    sink = streaming(rig, 1, {"tuning": {"check_interval_seconds": 1}})
    rig.emulator.admin("ALTER ACCOUNT SET BINARY_INPUT_FORMAT = 'BASE64'")
    assert sink.wait() == 1 and "BINARY_INPUT_FORMAT was changed" in sink.log
