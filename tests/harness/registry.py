"""A schema registry on loopback, with as much of Confluent's API as its clients and the sink use."""

import datetime
import ipaddress
import json
import ssl
import threading
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from .corpus import CorpusSet

Answer = tuple[int, Any]


class Registry:
    """`path` is where the API lies. With `tls_in`, it serves HTTPS and writes `ca_file` in that folder."""

    def __init__(self, path: str = "", authorization: str | None = None, tls_in: Path | None = None) -> None:
        self.path = path
        self.authorization = authorization
        self.schemas: dict[int, dict[str, Any]] = {}
        self.subjects: dict[str, list[int]] = {}
        # What Apicurio's own API answers, by path.
        self.artifacts: dict[str, Any] = {}
        # Given in place of the next answers, and then for as long as `outage` is set.
        self.next_answers: list[Answer] = []
        self.outage: Answer | None = None
        self.fetches: list[str] = []
        self.ca_file = tls_in / "registry-ca.pem" if tls_in else None
        self._tls = _self_signed(self.ca_file) if self.ca_file else None
        self._port = 0
        self.start()

    @property
    def url(self) -> str:
        return f"{'https' if self._tls else 'http'}://127.0.0.1:{self._port}{self.path}"

    def start(self) -> None:
        """After `stop`, on the same port."""
        registry = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self) -> None:
                body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
                status, answer = registry._answer(self.command, self.path, self.headers["Authorization"], body)
                content = answer.encode() if isinstance(answer, str) else json.dumps(answer).encode()
                self.send_response(status)
                self.send_header("Content-Type", "application/vnd.schemaregistry.v1+json")
                self.send_header("Content-Length", str(len(content)))
                self.end_headers()
                self.wfile.write(content)

            do_POST = do_GET

            def log_message(self, format: str, *args: object) -> None:
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", self._port), Handler)
        self._port = self._server.server_address[1]
        if self._tls:
            self._server.socket = self._tls.wrap_socket(self._server.socket, server_side=True)
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()

    def stop(self) -> None:
        self._server.shutdown()
        self._server.server_close()

    def load(self, corpus: CorpusSet) -> "Registry":
        by_id = json.loads((corpus.folder / "avro-schemas.json").read_text())
        self.schemas |= {int(number): {"schema": schema} for number, schema in by_id.items()}
        return self

    def register(self, subject: str, entry: dict[str, Any]) -> int:
        known = (number for number, other in self.schemas.items() if other == entry)
        number = next(known, max(self.schemas, default=0) + 1)
        self.schemas[number] = entry
        if number not in self.subjects.setdefault(subject, []):
            self.subjects[subject].append(number)
        return number

    def _answer(self, method: str, target: str, authorization: str | None, body: bytes) -> Answer:
        path = urlsplit(target).path
        if method == "GET":
            self.fetches.append(path.removeprefix(self.path))
        if scripted := self.next_answers.pop(0) if self.next_answers else self.outage:
            return scripted
        if authorization != self.authorization:
            return 401, {"error_code": 40101, "message": f"Unauthorized: {authorization}"}
        if path.startswith("/apis/registry/v2/"):
            missing = {"error_code": 404, "name": "ArtifactNotFoundException"}
            found = self.artifacts.get(unquote(path.removeprefix("/apis/registry/v2/")))
            return (404, missing) if found is None else (200, found)
        parts = path.removeprefix(self.path).split("/")[1:] if path.startswith(self.path) else []
        match method, [unquote(part) for part in parts]:
            case "GET", ["schemas", "ids" | "guids" as kind, number]:
                entry = self.schemas.get(int(number) if kind == "ids" else uuid.UUID(number).int)
                return (200, entry) if entry else (404, {"error_code": 40403, "message": "Schema not found"})
            case "GET", ["subjects", subject, "versions", version] if subject in self.subjects:
                id_ = self.subjects[subject][int(version) - 1]
                return 200, self.schemas[id_] | {"subject": subject, "version": int(version), "id": id_}
            case "GET", ["subjects", *_]:
                return 404, {"error_code": 40401, "message": "Subject not found"}
            case "POST", ["subjects", subject, "versions"]:
                id_ = self.register(subject, json.loads(body))
                return 200, {"id": id_, "guid": str(uuid.UUID(int=id_))}
        return 404, {"error_code": 404, "message": "HTTP 404 Not Found"}


def _self_signed(certificate_file: Path) -> ssl.SSLContext:
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.datetime.now(datetime.UTC)
    name, day = x509.Name.from_rfc4514_string("CN=registry"), datetime.timedelta(days=1)
    address = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
    certificate = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    pem, key_file = serialization.Encoding.PEM, certificate_file.with_suffix(".key")
    certificate_file.write_bytes(certificate.add_extension(address, False).sign(key, hashes.SHA256()).public_bytes(pem))
    key_file.write_bytes(key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()))
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate_file, key_file)
    return context
