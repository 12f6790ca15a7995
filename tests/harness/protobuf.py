"""Connect's records as Confluent's `ProtobufConverter` lays them out with `optional.for.nullables`.

The schemas follow that converter's source. Google's library writes the bytes.
"""

import base64
import json
from dataclasses import replace
from typing import Any

from confluent_kafka.schema_registry.confluent.type import decimal_pb2
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory  # type: ignore[import-untyped]

from .records import Record

Json = dict[str, Any]
PRIMITIVES = {"int8": "int32", "int16": "int32", "boolean": "bool", "float32": "float", "float64": "double"}
DECIMAL = "org.apache.kafka.connect.data.Decimal"
# What a table must declare, since the converter drops Debezium's names.
DECLARED = {
    "Date": "date",
    "Time": "time_ms",
    "MicroTime": "time_us",
    "Timestamp": "timestamp_ms",
    "MicroTimestamp": "timestamp_us",
    "ZonedTimestamp": "timestamptz",
    "Json": "json",
    "Bits": "bits",
}


class Converter:
    def __init__(self) -> None:
        self.schemas: dict[int, str] = {}
        self._known: dict[str, tuple[int, Any]] = {}
        # By topic, the rule for each column that needs one.
        self.columns: dict[str, Json] = {}

    def convert(self, record: Record) -> Record:
        return replace(record, key=self._part(record.topic, record.key), value=self._part(record.topic, record.value))

    def _part(self, topic: str, content: bytes | None) -> bytes | None:
        if content is None:
            return None
        schema, payload = json.loads(content).values()
        if (name := json.dumps(schema)) not in self._known:
            self._known[name] = self._register(topic, schema)
        id_, message = self._known[name]
        return b"\0" + id_.to_bytes(4) + b"\0" + bytes(message(**_value(schema, payload)).SerializeToString())

    def _register(self, topic: str, schema: Json) -> tuple[int, Any]:
        package, _, name = schema["name"].rpartition(".")
        imported = descriptor_pb2.FileDescriptorProto.FromString(decimal_pb2.DESCRIPTOR.serialized_pb)
        file = descriptor_pb2.FileDescriptorProto(
            name="s", package=package, syntax="proto3", dependency=[imported.name]
        )
        text = f'syntax = "proto3";\npackage {package};\nimport "confluent/type/decimal.proto";\n'
        text += _message(file.message_type.add(name=name), schema)
        pool = descriptor_pool.DescriptorPool()
        pool.Add(imported)
        pool.Add(file)
        for field in schema["fields"][1]["fields"] if name == "Envelope" else []:
            logical = field.get("name", "")
            if logical.startswith("io.debezium.") and (type_ := DECLARED.get(logical.rpartition(".")[2])):
                self.columns.setdefault(topic, {})[field["field"]] = {"type": type_}
        id_ = len(self.schemas) + 1
        self.schemas[id_] = text
        return id_, message_factory.GetMessageClass(pool.FindMessageTypeByName(schema["name"]))


def _message(message: Any, schema: Json) -> str:
    """Fills in the descriptor, and returns the same as text."""
    lines = []
    for number, outer in enumerate(schema["fields"], 1):
        field, inner = message.field.add(name=outer["field"], number=number), outer.get("items", outer)
        label, options = "repeated" if "items" in outer else "optional" * outer["optional"], ""
        field.label = field.LABEL_REPEATED if label == "repeated" else field.LABEL_OPTIONAL
        if label == "optional":
            field.proto3_optional, field.oneof_index = True, len(message.oneof_decl)
            message.oneof_decl.add(name=f"_{field.name}")
        if inner.get("name") == DECIMAL:
            type_ = field.type_name = "confluent.type.Decimal"
            params = [f'{{ value: "{v}", key: "{k.rpartition(".")[2]}" }}' for k, v in inner["parameters"].items()]
            options = f" [(confluent.field_meta) = {{\n params: [{', '.join(params)}]\n}}]"
        elif inner["type"] == "struct":
            type_ = field.type_name = inner["name"].rpartition(".")[2]
            if all(known.name != type_ for known in message.nested_type):
                lines.append(_message(message.nested_type.add(name=type_), inner))
        else:
            type_ = PRIMITIVES.get(inner["type"], inner["type"])
            field.type = getattr(field, f"TYPE_{type_.upper()}")
        lines.append(f"{label} {type_} {field.name} = {number}{options};")
    return f"message {message.name} {{\n" + "\n".join(lines) + "\n}"


def _value(schema: Json, value: Any) -> Any:
    if value is None:
        return None
    if schema.get("name") == DECIMAL:
        return {"value": base64.b64decode(value), "scale": int(schema["parameters"]["scale"])}
    match schema["type"]:
        case "struct":
            return {field["field"]: _value(field, value.get(field["field"])) for field in schema["fields"]}
        case "array":
            return [_value(schema["items"], item) for item in value]
        case "bytes":
            return base64.b64decode(value)
        case "float" | "double":
            return float(value)
    return value
