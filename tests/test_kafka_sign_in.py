"""Signing in to Kafka with OAUTHBEARER, its extensions and AWS's IAM, and with a password from a file."""

import base64
import json
import socketserver
import struct
import threading
import time
from datetime import datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

import pytest
from aws_msk_iam_sasl_signer import MSKAuthTokenProvider

from devenv.kafka import PASSWORD, USER
from harness import Record, aws, change, write_dump

SECRET = "the-client-secret"


def token(seconds):
    """Unsigned, which the test broker accepts."""
    parts = [{"alg": "none"}, {"sub": USER, "iat": time.time() - 1, "exp": time.time() + seconds}]
    return "".join(base64.urlsafe_b64encode(json.dumps(part).encode()).decode().rstrip("=") + "." for part in parts)


@pytest.fixture
def provider():
    """Takes the secret in the form alone, and grants tokens that last 4 s."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            form = parse_qs(self.rfile.read(int(self.headers["Content-Length"])).decode())
            is_known = form.get("client_secret") == [SECRET] and form["grant_type"] == ["client_credentials"]
            server.scopes += form["scope"] if is_known else []
            self.send_response(200 if is_known else 401)
            self.end_headers()
            body = {"access_token": token(600), "expires_in": 4} if is_known else {"error": "invalid_client"}
            self.wfile.write(json.dumps(body).encode())

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.scopes = []
        threading.Thread(target=server.serve_forever).start()
        yield server
        server.shutdown()


def secured(kafka, **more):
    trust = kafka.config(**{"ssl.ca.location": str(kafka.broker.ca_file)})
    return [trust, {"kafka": {"brokers": kafka.broker.address("SASL_SSL"), **more}}]


def client(provider, secret):
    url = f"http://127.0.0.1:{provider.server_port}/token"
    return {"token_url": url, "client_id": "sink", "client_secret": secret, "scope": "kafka"}


def test_every_kafka_client_signs_in_with_tokens_that_are_renewed(kafka, local, provider, tmp_path):
    kafka.produce([change("c", {"id": 1}), Record("shop.public.items", None, b"no JSON")])
    kafka.create("dead")
    (tmp_path / "secret").write_text(f"{SECRET}\r\n", encoding="utf-16")
    letters = {"dead_letters": {"topic": kafka.topic("dead")}, "defaults": {"on_bad_record": "topic"}}
    config = [secured(kafka, oauth=client(provider, "${file:secret}") | {"extensions": {"pool": "a"}}), letters]
    sink = local.start("--listen", "off", config=config, env={"SNOWSINK_LOG": "debug"})
    sink.wait_until(lambda: len(provider.scopes) > 1 and kafka.lag() == 1, "a second token, and only the letter as lag")
    assert (sink.stop(), local.count("ITEMS_APPEND"), set(provider.scopes)) == (0, 1, {"kafka"})
    assert SECRET not in sink.log and token(0)[:20] not in sink.log


def test_a_token_or_a_password_can_come_from_a_file(kafka, local, tmp_path):
    kafka.produce([change("c", {"id": 1})])
    (tmp_path / "token").write_text(token(600) + "\r\n", encoding="utf-8-sig")
    (tmp_path / "password").write_text(PASSWORD + "\n")
    scram = {"security.protocol": "SASL_SSL", "sasl.mechanism": "SCRAM-SHA-256", "sasl.username": USER}
    for way in [{"oauth": {"token_file": "token"}}, {"properties": scram | {"sasl.password": "${file:password}"}}]:
        assert "1 sampled record(s)" in local.command("check", config=secured(kafka, **way)).stdout


def test_a_token_that_cannot_be_had_is_explained(kafka, local, provider, tmp_path):
    (tmp_path / "token").write_text(token(-5))
    ways = {"invalid_client": client(provider, "wrong-secret"), "has expired": {"token_file": "token"}}
    for reason, oauth in ways.items():
        sink = local.start("--listen", "off", config=secured(kafka, oauth=oauth))
        sink.wait_until(lambda sink=sink, reason=reason: reason in sink.log, reason)
        sink.kill()
        assert "no OAuth token for Kafka" in sink.log and "wrong-secret" not in sink.log

    dump = write_dump(tmp_path / "dump", [change("c", {"id": 1})])
    for config, reason in [
        ("kafka.properties.'sasl.mechanism' = 'OAUTHBEARER'", "needs [kafka.oauth]"),
        ("kafka.oauth.client_id = 'sink'", "needs either `token_file`"),
        ("kafka.oauth.aws_region = 'Ireland'", "not the name of a region"),
        ("kafka.oauth = { token_file = 'token', extensions.pool_id = 'a' }", "the SASL extension `pool_id`"),
        ("kafka.properties.'sasl.password' = '${file:absent}'", "line 2: cannot read"),
    ]:
        assert reason in local.run("--from", dump, config=config, code=2).stderr


@pytest.fixture
def sign_in(local):
    """Starts the sink against as much of a broker as it takes to hear it sign in. Returns what it said."""
    heard = []

    class Handler(socketserver.StreamRequestHandler):
        def handle(self):
            while request := self.rfile.read(int.from_bytes(self.rfile.read(4))):
                match int.from_bytes(request[:2]):
                    case 18:  # ApiVersions, in its compact form
                        apis = [struct.pack(">hhhb", key, 0, last, 0) for key, last in [(17, 1), (18, 3), (36, 1)]]
                        reply = b"\0\0\4" + b"".join(apis) + bytes(5)
                    case 17:  # SaslHandshake
                        reply = struct.pack(">hih", 0, 1, 11) + b"OAUTHBEARER"
                    case _:
                        pairs = request.partition(b"n,,\1")[2].decode().strip("\1").split("\1")
                        return heard.append(dict(pair.split("=", 1) for pair in pairs))
                self.wfile.write((len(reply) + 4).to_bytes(4) + request[4:8] + reply)

    def start(oauth, env=None):
        properties = {"security.protocol": "SASL_PLAINTEXT"}
        kafka = {"brokers": f"127.0.0.1:{server.server_address[1]}", "topics": "a", "properties": properties}
        sink = local.start("--listen", "off", config={"kafka": kafka | {"oauth": oauth}}, env=env)
        sink.wait_until(lambda: heard, "a sign-in")
        sink.kill()
        return heard[0], sink.log

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, args=(0.02,)).start()
        yield start
        server.shutdown()


def test_sasl_extensions_go_with_the_token(sign_in, tmp_path):
    (tmp_path / "token").write_text(text := token(600))
    extensions = {"logicalCluster": "lkc-1", "identityPoolId": "pool-2"}
    assert sign_in({"token_file": "token", "extensions": extensions})[0] == {"auth": f"Bearer {text}"} | extensions


@pytest.fixture
def container_role():
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            keys = {"AccessKeyId": aws.KEY_ID, "SecretAccessKey": aws.SECRET, "Token": aws.SESSION}
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps(keys | {"Expiration": "2999-01-01T00:00:00Z"}).encode())

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,)).start()
        yield {"AWS_CONTAINER_CREDENTIALS_FULL_URI": f"http://127.0.0.1:{server.server_port}/role"}
        server.shutdown()


@pytest.mark.parametrize("source", ["environment", "container"])
def test_the_msk_token_is_that_of_aws_s_own_signer(source, sign_in, container_role, monkeypatch, tmp_path):
    def parts(token):
        url = urlsplit(base64.urlsafe_b64decode(token + "==").decode())
        return parse_qs(url.query) | {"User-Agent": None, "address": url[:3]}

    aws.isolate(monkeypatch, tmp_path)
    env = aws.KEYS if source == "environment" else container_role
    said, log = sign_in({"aws_region": aws.REGION}, env | {"SNOWSINK_LOG": "trace"})
    ours = parts(said["auth"].removeprefix("Bearer "))
    assert aws.SECRET not in log and aws.SESSION not in log and said["auth"][-40:] not in log

    for name, value in aws.KEYS.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr("botocore.auth.get_current_datetime", lambda: datetime.fromisoformat(ours["X-Amz-Date"][0]))
    assert ours == parts(MSKAuthTokenProvider.generate_auth_token(aws.REGION)[0])
