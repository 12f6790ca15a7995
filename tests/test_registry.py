"""The schema registry client, seen through `snowsink decode`."""

import base64
import json

import pytest
import tomli_w

from harness import Record, snowsink, write_dump

SECRET = "s3/cr#t+,p@ss"
BASIC = "Basic " + base64.b64encode(f"key:{SECRET}".encode()).decode()
EVENT = {"schema": json.dumps({"type": "record", "name": "Event", "fields": [{"name": "n", "type": "int"}]})}


@pytest.fixture
def decode(tmp_path):
    """Decodes one record of the given schema id, with these keys under [schema_registry]."""

    def run(number=1, body=b"\x0e", code=0, **section):
        dump = write_dump(tmp_path / "dump", [Record("events", None, b"\0" + number.to_bytes(4) + body)])
        config = tmp_path / "snowsink.toml"
        config.write_text(tomli_w.dumps({"schema_registry": section, "defaults": {"records": "plain"}}))
        done = snowsink("decode", "--config", config, "--from", dump, "--format", "jsonl", code=code)
        assert not any(secret in done.stderr for secret in ("cr#t", "cr%23t", BASIC[6:])), done.stderr
        rows = [line["row"] for line in map(json.loads, done.stdout.splitlines()) if "row" in line]
        return [{name: value for name, value in row.items() if name[0] != "_"} for row in rows], done.stderr

    return run


def with_user(url, user):
    return url.replace("://", f"://{user}@")


def test_credentials_may_be_basic_bearer_or_part_of_the_url(decode, start_registry):
    registry = start_registry(authorization=BASIC)
    registry.register("events-value", EVENT)
    assert decode(url=registry.url, user="key", password=SECRET + "\n")[0] == [{"N": 7}]
    assert decode(url=with_user(registry.url, f"key:{SECRET}"))[0] == [{"N": 7}]
    assert decode(url=with_user(registry.url, "key:s3%2Fcr%23t+,p%40ss"))[0] == [{"N": 7}]
    registry.authorization = f"Bearer {SECRET}"
    assert decode(url=registry.url, token=SECRET)[0] == [{"N": 7}]

    _, log = decode(url=with_user(registry.url, f"key:{SECRET}"), code=1)
    assert f"the schema registry at {registry.url}/ answers 401 Unauthorized; check `user`" in log
    assert "0 bad record(s)" in log


@pytest.mark.parametrize(
    ("section", "problem"),
    [
        ({"url": f"ftp://key:{SECRET}@127.0.0.1"}, "the URL is not valid"),
        ({"url": f"http://key:{SECRET}@127.0.0.1", "token": "t"}, "both in the URL and beside it"),
        ({"url": "http://127.0.0.1", "password": SECRET}, "set both `user` and `password`"),
        ({"url": "http://127.0.0.1", "token": f"{SECRET}\nmore"}, "an HTTP header cannot hold"),
        ({"url": "http://127.0.0.1", "ca_file": "snowsink.toml"}, "holds no certificate"),
    ],
)
def test_bad_settings_are_refused_before_any_request(decode, section, problem):
    assert problem in decode(code=2, **section)[1]


def test_tls_needs_the_registrys_own_authority(decode, start_registry, tmp_path):
    registry = start_registry(tls_in=tmp_path)
    registry.register("events-value", EVENT)
    assert "set `ca_file` under [schema_registry]" in decode(url=registry.url, code=1)[1]
    assert decode(url=registry.url, ca_file=registry.ca_file.name)[0] == [{"N": 7}]


def test_the_api_may_lie_under_a_path_and_a_wrong_path_makes_no_bad_record(decode, start_registry):
    registry = start_registry(path="/apis/ccompat/v7")
    registry.register("events-value", EVENT)
    assert decode(url=registry.url + "/")[0] == [{"N": 7}]
    _, log = decode(url=registry.url.removesuffix(registry.path), code=1)
    assert "for Apicurio ends in /apis/ccompat/v7" in log
    assert "0 bad record(s)" in log


def test_a_second_server_answers_for_one_that_fails(decode, start_registry):
    failing, working = start_registry(), start_registry()
    failing.outage = (503, "")
    working.register("events-value", EVENT)
    assert decode(url=[failing.url, working.url])[0] == [{"N": 7}]


def test_an_id_is_unknown_only_after_a_second_look(decode, start_registry):
    registry = start_registry()
    registry.register("events-value", EVENT)
    registry.next_answers = [(404, {"error_code": 40403})]
    assert decode(url=registry.url)[0] == [{"N": 7}]
    assert "1 bad record(s)" in decode(2, url=registry.url)[1]


def test_references_are_fetched_once_each_and_a_missing_one_makes_no_bad_record(decode, start_registry):
    registry = start_registry()

    def register(name, fields):
        schema = {"type": "record", "name": name, "fields": [{"name": ty.lower(), "type": ty} for ty in fields]}
        references = [{"name": ty, "subject": f"types/{ty} ü", "version": 1} for ty in fields if ty != "int"]
        return registry.register(f"types/{name} ü", {"schema": json.dumps(schema), "references": references})

    register("Leaf", ["int"])
    register("Left", ["Leaf"])
    register("Right", ["Leaf"])
    number = register("Event", ["Left", "Right"])
    rows, _ = decode(number, b"\x02\x04", url=registry.url)
    assert rows == [{"LEFT": {"leaf": {"int": 1}}, "RIGHT": {"leaf": {"int": 2}}}]
    assert len(registry.fetches) == 4

    _, log = decode(register("Broken", ["Gone"]), url=registry.url, code=1)
    assert "it refers to version 1 of `types/Gone ü`" in log


def test_json_schema_is_read_and_an_unknown_type_stops_the_table(decode, start_registry):
    registry = start_registry()
    number = registry.register("a", {"schemaType": "JSON", "schema": '{"type": "object"}'})
    assert decode(number, b'{"n": 7}', url=registry.url)[0] == [{"N": 7}]
    number = registry.register("b", {"schemaType": "XML", "schema": "message Event {}"})
    assert "which is XML" in decode(number, url=registry.url, code=1)[1]
