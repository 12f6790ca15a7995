"""Random changes, migrations and upkeep on a model table: `T` equals it, or is in doubt for something undecidable.

`scripts/model-test` runs more seeds, and `scripts/model-test --seeds 1 --first SEED` tells the story of one.
"""

from dataclasses import replace
from decimal import Decimal

import pytest

from judge.batch import Sight, faults
from judge.debezium import Column, murmur2
from judge.model_run import judge, judge_all
from judge.model_seed import EVENTS, FEATURES, HABITS, MIGRATIONS, Seed
from judge.model_table import RENAMED_OR_DROPPED, State
from judge.model_upkeep import JOBS

SEEDS = range(150)
# Rare stories, such as a truncate before a key update, or a keyless resend to another partition.
RARE_SEEDS = [618, 732, 1107, 1243, 1447, 2177, 2774, 2858, 3425]


# It is the longest test, and a busy machine makes it three times as long.
@pytest.mark.timeout(900)
def test_the_table_equals_its_model_or_is_rightly_in_doubt():
    verdicts = [verdict for batch in judge_all(SEEDS, size=75) for verdict in batch]
    failed = [str(verdict) for verdict in verdicts if verdict.faults]
    assert not failed, f"{len(failed)} of {len(verdicts)} seeds fail\n" + "\n".join(failed[:20])
    assert 0 < sum(verdict.in_doubt for verdict in verdicts) < len(SEEDS) / 4


def test_rare_stories_hold(tmp_path):
    assert [str(verdict) for verdict in judge(list(map(Seed, RARE_SEEDS)), tmp_path) if verdict.faults] == []


def test_the_seeds_have_every_feature_and_tell_the_same_story_each_time():
    assert {trait for number in SEEDS for trait in Seed(number).traits} == set(FEATURES)
    assert Seed(7).feed == Seed(7).feed


def test_keys_go_to_the_partitions_that_kafka_chooses():
    # From Kafka's own test of the hash, where it is signed.
    known = {b"21": -973932308, b"foobar": -790332482, b"abc": 479470107}
    assert {key: murmur2(key) for key in known} == {key: value % 2**32 for key, value in known.items()}


def test_the_judge_notices_a_change_that_never_reached_the_sink(tmp_path):
    seeds = [Seed(number, without=[*HABITS, *EVENTS, *MIGRATIONS, *JOBS]) for number in range(6)]
    for seed in seeds[:3]:
        # The table then is as it was some changes ago.
        seed.feed.runs[-1].clear()
        assert seed.state_after(len(seed.ends) - 2).rows != seed.state_after(len(seed.ends) - 1).rows
    assert [bool(verdict.faults) for verdict in judge(seeds, tmp_path)] == [True] * 3 + [False] * 3


def test_the_judge_notices_each_way_for_a_table_to_be_wrong():
    columns = (Column("code"), Column("price", "decimal(12,4)"))
    twin, other = {"code": "41", "price": Decimal("12.5")}, {"code": "b", "price": None}
    state = State(columns, (twin, twin, other), former_names=frozenset({"tag"}))
    copy = {"CODE": "41", "PRICE": Decimal("12.5000"), "DROPPED": 1}
    right = [{"CODE": "b"}, copy, copy]
    assert faults(Sight(right, history=right), state) == []

    cells = [
        {"CODE": 41},
        {"PRICE": Decimal("12.5001")},
        {"PRICE": "12.5"},
        {"PRICE": None},
        {"PRICE__2": 1},
        {"TAG": 1},
    ]
    for rows in [right[:2], [*right, copy], [], "no such table", *([*right[:2], copy | cell] for cell in cells)]:
        assert faults(Sight(rows), state), rows
        assert faults(Sight(right, history=rows), state), rows
    assert faults(Sight(right, error="run exited 1"), state)

    doubted, undecidable = Sight([], doubts=["X was renamed or dropped"]), frozenset({RENAMED_OR_DROPPED})
    assert faults(doubted, state)
    assert faults(doubted, replace(state, undecidable=undecidable)) == []
    assert faults(Sight([], doubts=["no before-image"]), replace(state, undecidable=undecidable))
    assert faults(Sight([]), replace(state, undecidable=undecidable)), "wrong rows need the mark"
