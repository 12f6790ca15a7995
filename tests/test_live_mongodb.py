"""A real MongoDB under a random workload. Its change stream is written out as Debezium's connector would.

It runs where `mongod` is on the PATH. SNOWSINK_SEED=N draws another workload.
"""

import json
import os
import random
import shutil
import subprocess
import uuid
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import pytest
from bson import Binary, Decimal128, Int64, ObjectId
from pymongo import MongoClient

from devenv.system import LOOPBACK, free_ports
from harness import wait_until
from judge import mongodb
from judge.batch import Batch, Feed

pytestmark = pytest.mark.skipif(not shutil.which("mongod"), reason="`mongod` is not on the PATH")
OPS = {"insert": "c", "update": "u", "replace": "u", "delete": "d"}
VALUES = {
    "id": lambda rng: rng.randrange(3),
    "note": lambda rng: rng.choice([None, "", 'zoë "said"\n', "x" * 300]),
    "count": lambda rng: rng.choice([rng.randrange(9), Int64(2**62 + rng.randrange(9))]),
    "ratio": lambda rng: rng.choice([rng.randrange(9), rng.randrange(99) / 8]),
    "price": lambda rng: Decimal128(Decimal(rng.randrange(-(10**30), 10**30)).scaleb(-rng.randrange(5))),
    "seen": lambda rng: datetime(1970, 1, 1, tzinfo=UTC) + timedelta(milliseconds=rng.randint(-(10**12), 10**13)),
    "owner": lambda rng: ObjectId(rng.randbytes(12)),
    "blob": lambda rng: rng.randbytes(rng.randrange(1, 5)),
    "token": lambda rng: Binary.from_uuid(uuid.UUID(bytes=rng.randbytes(16))),
    "inner": lambda rng: {"list": [VALUES[name](rng) for name in rng.sample(["count", "owner", "note", "token"], 2)]},
}


@pytest.fixture
def database(tmp_path):
    [port] = free_ports([0])
    (tmp_path / "mongodb").mkdir()
    flags = ["--bind_ip", LOOPBACK, "--port", str(port), "--nounixsocket", "--replSet", "one"]
    with subprocess.Popen(
        ["mongod", "--dbpath", tmp_path / "mongodb", "--logpath", tmp_path / "log", *flags]
    ) as server:
        try:
            with MongoClient(LOOPBACK, port, directConnection=True, tz_aware=True) as client:
                members = [{"_id": 0, "host": f"{LOOPBACK}:{port}"}]
                client.admin.command("replSetInitiate", {"_id": "one", "members": members})
                wait_until(lambda: client.admin.command("hello")["isWritablePrimary"], "a primary")
                yield client.shop
        finally:
            server.kill()


def write(collection, rng, ids, changes_parts):
    def fields():
        return {name: VALUES[name](rng) for name in rng.sample(list(VALUES), rng.randint(1, 6))}

    one, choice = {"_id": rng.choice(ids)}, rng.randrange(6 + changes_parts)
    if choice == 0:
        collection.delete_one(one)
    elif choice in (1, 2):
        collection.replace_one(one, fields(), upsert=True)
    elif choice == 3:
        collection.update_one(one, {"$unset": fields()})
    elif choice == 6:
        collection.update_one(one, {"$push": {"inner.list": rng.randrange(9)}})
    else:
        # MongoDB would send a new `inner` as the changes to its parts.
        changed = {name: value for name, value in fields().items() if name != "inner"}
        collection.update_one(one, {"$set": changed | {"ratio": rng.randrange(99) / 4}})


def plain(value):
    match value:
        case dict():
            return {name: plain(item) for name, item in value.items()}
        case list():
            return [plain(item) for item in value]
        case Binary():
            return str(value.as_uuid())
        case bytes():
            return value.hex().upper()
        case Decimal128():
            return f"{value.to_decimal():f}"
        case ObjectId():
            return str(value)
    return value


@pytest.mark.parametrize("looks_up", [True, False], ids=["whole-documents", "update-descriptions"])
def test_the_table_ends_equal_to_the_collection(database, tmp_path, looks_up):
    rng, items = random.Random(os.environ.get("SNOWSINK_SEED", "0")), database.items
    object_ids = [ObjectId(rng.randbytes(12)) for _ in range(30)]
    ids = [*object_ids, *map(str, object_ids[:10]), *range(10), *map(str, range(5)), {"zone": 1, "code": "a"}]
    for _ in range(60):
        write(items, rng, ids, looks_up)
    runs = [[mongodb.event("r", it["_id"], it, ts_ms=0) for it in items.find()]]
    with items.watch(full_document="updateLookup" if looks_up else None, max_await_time_ms=200) as stream:
        for _ in range(4):
            for _ in range(200):
                write(items, rng, ids, looks_up)
            runs.append([])
            while it := stream.try_next():
                op, id_, ms = OPS[it["operationType"]], it["documentKey"]["_id"], it["wallTime"].timestamp() * 1000
                runs[-1].append(mongodb.event(op, id_, it.get("fullDocument"), it.get("updateDescription"), round(ms)))
                runs[-1] += [replace(runs[-1][-1], value=None)] * (op == "d")
    assert any(b'"after": null, "updateDescription": {' in (it.value or b"") for run in runs for it in run)

    batch = Batch(tmp_path, [Feed("ITEMS", {}, runs)])
    *_, sights = batch.play()
    sight = sights["ITEMS"]
    assert not sight.error and batch.local.count("SNOWSINK_DEAD_LETTERS") == 0
    assert not sight.doubts
    rows = {row["ID"]: row for row in sight.rows}
    assert len(sight.rows) == len(rows) == items.count_documents({}) > 20
    for document in items.find():
        row = rows[json.loads(mongodb.event("r", document["_id"], None).key)["id"]]
        got = {name: row.get("DOC__ID" if name == "id" else name.upper()) for name in ["_id", *VALUES]}
        got["seen"] = got["seen"] and datetime.fromisoformat(got["seen"].replace(" Z", "Z"))
        assert got == {name: plain(document.get(name)) for name in got}
