"""Gives the fuzzers real records to start from: a few of each topic in the corpus."""

import json
import zlib
from collections import defaultdict
from pathlib import Path

from harness.corpus import CORPUS, CorpusSet
from harness.protobuf import Converter
from harness.records import Record, read_dump
from judge import mongodb

SEEDS = Path(__file__).parent / "corpus"


def write(target: str, name: str, content: bytes) -> None:
    (SEEDS / target).mkdir(parents=True, exist_ok=True)
    (SEEDS / target / name).write_bytes(content)


def samples(dump: Path) -> dict[str, list[Record]]:
    by_topic = defaultdict(list)
    for record in read_dump(dump):
        by_topic[f"{dump.parent.name}-{record.topic}"].append(record)
    return {topic: records[:: max(1, len(records) // 3)] for topic, records in by_topic.items()}


def line(record: Record, with_schema: bool) -> bytes:
    def part(content: bytes | None) -> bytes:
        if content is None or with_schema or not content.startswith(b'{"schema":'):
            return content or b""
        return content[content.index(b',"payload":') + len(b',"payload":') : -1]

    return part(record.key) + b"\t" + part(record.value)


for dump in CORPUS.glob("*/events.jsonl.zst"):
    for topic, records in samples(dump).items():
        # The fast decoder learns from one record and predicts the next.
        write("json", topic, b"\n".join(line(record, True) for record in records[-2:]))
        write("json", f"{topic}-bare", b"\n".join(line(record, False) for record in records))
for dump in CORPUS.glob("*/events-avro.jsonl.zst"):
    schemas = json.loads(dump.with_name("avro-schemas.json").read_text())
    for topic, records in samples(dump).items():
        for index, value in enumerate(record.value for record in records if record.value):
            schema = schemas[str(int.from_bytes(value[1:5]))].encode()
            write("avro", f"{topic}-{index}", schema + b"\n" + value[5:] * (1 + index % 2))
converter = Converter()
for topic, records in samples(CorpusSet("pg-shop").dump).items():
    for index, value in enumerate(filter(None, (converter.convert(record).value for record in records))):
        write(
            "protobuf", f"{topic}-{index}", converter.schemas[int.from_bytes(value[1:5])].encode() + b"\0" + value[5:]
        )
DOCUMENT = {"_id": 2**60, "a": [{"b": b"\0"}, float("nan")], "c": {"$date": 5}, "d": {"$numberDecimal": "1E+3"}}
CELL = b'{"id":{"value":1,"set":true}}'
FRAMES = {
    "mongodb": line(mongodb.event("c", 1, DOCUMENT), True),
    "patch": line(mongodb.event("u", 1, None, {"updatedFields": DOCUMENT, "removedFields": ["a.b"]}), True),
    "cloud-event": b'Struct{id=1}\t{"specversion":"1.0","iodebeziumop":"c","data":{"after":{"id":1}}}',
    "cells": b'%s\t{"schemaId":1,"payload":{"after":%s,"op":"u"}}' % (CELL, CELL),
    "outbox": b'7\t"{\\"a\\":1}"\tid\te',
    "glue": b"\t\3\5" + bytes(16) + zlib.compress(b"\2"),
    "confluent": b"\t\2\t__value_schema_id\t\1" + bytes(16),
    "apicurio": b"\t\2\tapicurio.value.globalId\t" + bytes(8),
}
for name, content in FRAMES.items():
    write("frames", name, content + b"\n" + content)
write(
    "token",
    "all-fields",
    b"v1;offset=4;topic=dump;cluster=c;epoch=1;rejected=2;stripes=4;floor=3;chosen=1;target=A;write=9",
)
