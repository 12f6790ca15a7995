"""Protobuf, and schema ids in headers and in AWS Glue's frame, from their producers to the tables."""

import json
import threading
import uuid
import zlib
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import tomli_w
from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials
from confluent_kafka.schema_registry import (
    SchemaRegistryClient,
    header_schema_id_serializer,
    topic_subject_name_strategy,
)
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufSerializer
from confluent_kafka.serialization import MessageField, SerializationContext
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, text_format

from harness import CorpusSet, Record, aws, snowsink, write_dump
from harness.protobuf import Converter

TOPIC = "shop.public.items"
AVRO = json.dumps({"type": "record", "name": "shop.Value", "fields": [{"name": "id", "type": "long"}]})
PROTO = 'syntax = "proto3"; package shop; message Other {} message Outer { message Value { int64 id = 1; } }'
DESCRIPTOR = """name: "shop.proto" syntax: "proto3" package: "shop" message_type { name: "Other" }
    message_type { name: "Outer" nested_type { name: "Value" field { name: "id" number: 1 type: TYPE_INT64 } } }"""


def decode(dump, config, **how):
    (file := dump.with_suffix(".toml")).write_text(tomli_w.dumps(config))
    return snowsink("decode", "--from", dump, "--format", "jsonl", "--config", file, **how)


def ids(target):
    return sorted(int(row["ID"]) for row in target.rows("ITEMS"))


def reasons(target):
    return [row["REASON"] for row in target.rows("SNOWSINK_DEAD_LETTERS")]


@pytest.mark.parametrize("name", ["pg-shop", "mariadb-shop"])
def test_protobuf_gives_the_rows_and_hashes_of_its_json_twin(name, start_registry, tmp_path):
    corpus, registry = CorpusSet(name), start_registry()
    converter = Converter()
    dump = write_dump(tmp_path / "protobuf", map(converter.convert, corpus.records()))
    registry.schemas = {id_: {"schemaType": "PROTOBUF", "schema": text} for id_, text in converter.schemas.items()}
    tables = {topic.rpartition(".")[2].upper(): {"columns": rules} for topic, rules in converter.columns.items()}

    def decoded(dump, config):
        lines = decode(dump, config).stdout.split("\n")[:-1]
        rows = [
            line["row"] | {"table": line["table"], "__SNOWFLAKE_TS_MS": 0}
            for line in map(json.loads, lines)
            if "row" in line
        ]
        return sorted(rows, key=lambda row: (row["table"], row["__OFFSET"], row["__OP"]))

    from_json = decoded(write_dump(tmp_path / "json", corpus.records()), {})
    from_protobuf = decoded(dump, {"tables": tables, "schema_registry": {"url": registry.url}})
    assert len(from_json) > 900
    for row, twin in zip(from_protobuf, from_json, strict=True):
        assert row == twin


def test_confluent_s_serializers_may_put_the_id_in_a_header(kafka, local, start_registry):
    registry, pool = start_registry(), descriptor_pool.DescriptorPool()
    client = SchemaRegistryClient({"url": registry.url})
    pool.Add(text_format.Parse(DESCRIPTOR, descriptor_pb2.FileDescriptorProto()))
    message = message_factory.GetMessageClass(pool.FindMessageTypeByName("shop.Outer.Value"))
    in_front = {"subject.name.strategy": topic_subject_name_strategy}
    in_header = in_front | {"schema.id.serializer": header_schema_id_serializer}

    def record(serializer, row):
        headers = []
        fields = MessageField.KEY, MessageField.VALUE
        return Record(TOPIC, *(serializer(row, SerializationContext(TOPIC, it, headers)) for it in fields), headers)

    records = [
        record(ProtobufSerializer(message, client, conf=in_front), message(id=1)),
        record(ProtobufSerializer(message, client, conf=in_header), message(id=0)),
        record(AvroSerializer(client, AVRO, conf=in_header), {"id": 2}),
    ]
    assert [len(it.headers) for it in records] == [0, 2, 2]
    # A registry turns the descriptor that it is sent into text.
    registry.schemas[1]["schema"] = PROTO
    kafka.produce([*records, Record(TOPIC, None, b"\2", [("__value_schema_id", b"\1" + uuid.UUID(int=99).bytes)])])
    local.run("--once", "--schema-registry", registry.url, config=kafka.config())
    assert ids(local) == [0, 1, 2]
    assert ["does not know" in reason for reason in reasons(local)] == [True]


def test_apicurio_s_ids_are_fetched_from_its_own_api_with_their_references(kafka, local, start_registry):
    registry = start_registry(path="/apis/ccompat/v7")
    envelope = [{"name": "after", "type": "shop.Value"}, {"name": "op", "type": "string"}]
    registry.artifacts = {
        "ids/globalIds/1": AVRO,
        "ids/globalIds/1/references": [],
        "ids/globalIds/2": {"type": "record", "name": "Envelope", "fields": envelope},
        "ids/globalIds/2/references": [{"artifactId": "shop/Value", "version": "1", "name": "shop.Value"}],
        "groups/default/artifacts/shop/Value/versions/1": AVRO,
        "groups/default/artifacts/shop/Value/versions/1/references": [],
        "ids/contentIds/2": PROTO,
        "ids/contentIds/2/references": [],
    }

    def headers(kind, **parts):
        return [(f"apicurio.{part}.{kind}", id_.to_bytes(8)) for part, id_ in parts.items()]

    named = b"\7\n\5Value\10\3"
    records = [
        Record(TOPIC, b"\2", b"\2\2c", headers("globalId", key=1, value=2)),
        Record(TOPIC, (1).to_bytes(9) + b"\4", (2).to_bytes(9) + b"\4\2c"),
        Record(TOPIC, named, named, headers("contentId", key=2, value=2)),
        Record(TOPIC, None, b"\2", headers("globalId", value=9)),
    ]
    kafka.produce(records)
    local.run("--once", "--schema-registry", registry.url, config=kafka.config())
    assert ids(local) == [1, 2, 3]
    assert ["9 (Apicurio's global id), which the schema registry does not" in it for it in reasons(local)] == [True]


@pytest.fixture
def glue(monkeypatch, tmp_path):
    """Checks each signature with AWS's Python library, and is away for its first request."""
    aws.isolate(monkeypatch, tmp_path)
    schemas = {str(uuid.UUID(int=1)): ("AVRO", AVRO), str(uuid.UUID(int=2)): ("PROTOBUF", PROTO)}

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            fields = dict(part.strip(",").split("=") for part in self.headers["Authorization"].split()[1:])
            signed = {name: self.headers[name] for name in fields["SignedHeaders"].split(";")}
            request = AWSRequest("POST", server.url, signed, body)
            request.context["timestamp"] = self.headers["X-Amz-Date"]
            auth = SigV4Auth(Credentials(aws.KEY_ID, aws.SECRET), "glue", aws.REGION)
            signature = auth.signature(auth.string_to_sign(request, auth.canonical_request(request)), request)
            assert (signed["x-amz-target"], signed["x-amz-security-token"]) == ("AWSGlue.GetSchemaVersion", aws.SESSION)
            server.requests += 1
            found = schemas.get(json.loads(body)["SchemaVersionId"])
            if signature != fields["Signature"]:
                status, answer = 400, {"__type": "InvalidSignatureException", "message": aws.SESSION}
            elif server.requests == 1:
                status, answer = 503, {}
            elif found:
                status, answer = 200, {"DataFormat": found[0], "SchemaDefinition": found[1]}
            else:
                status, answer = 400, {"__type": "EntityNotFoundException"}
            self.send_response(status)
            self.end_headers()
            self.wfile.write(json.dumps(answer).encode())

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.url, server.requests = f"http://127.0.0.1:{server.server_port}/", 0
        threading.Thread(target=server.serve_forever, args=(0.02,)).start()
        yield server
        server.shutdown()


def test_glue_s_frames_are_read_with_schemas_from_signed_requests(glue, local, tmp_path):
    def framed(id_, body, compression=0):
        content = bytes([3, compression]) + uuid.UUID(int=id_).bytes + (zlib.compress(body) if compression else body)
        return Record(TOPIC, content, content)

    dump = write_dump(tmp_path / "dump", [framed(1, b"\2"), framed(1, b"\4", 5), framed(2, b"\2\10\3"), framed(9, b"")])
    assert "set `aws_region`" in local.run("--from", dump, code=1).stderr

    config = {"schema_registry": {"url": glue.url, "aws_region": aws.REGION}}
    local.run("--from", dump, config=config, env=aws.KEYS)
    assert ids(local) == [1, 2, 3]
    assert ["(AWS Glue), which the schema registry does not know" in it for it in reasons(local)] == [True]

    for env, cause in [(aws.KEYS | {"AWS_SECRET_ACCESS_KEY": "x"}, "InvalidSignature"), ({}, "no AWS credentials")]:
        said = decode(dump, config, env=env | {"SNOWSINK_LOG": "trace"}, code=1).stderr
        assert cause in said and aws.SESSION not in said
