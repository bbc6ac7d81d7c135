"""A seller written from docs/exchange-format.md, with none of the SDK's code for the format."""

import json
import os
import subprocess
import urllib.request
import zlib
from base64 import b64decode, b64encode
from hashlib import sha256

from coincurve import PrivateKey, PublicKey
from cryptography.hazmat.primitives.asymmetric.utils import decode_dss_signature, encode_dss_signature
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from tests.support.programs import require

FORMAT = "automorph-exchange/1"


def http(link, data=None, method="GET"):
    request = urllib.request.Request(link, data, {"x-ms-blob-type": "BlockBlob"}, method=method)
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=60) as response:
        return response.read()


def run(program, *arguments, stdin=b""):
    return subprocess.run([require(program), *arguments], input=stdin, capture_output=True, check=True).stdout


class OtherSeller:
    def __init__(self, private_key, agent_id, request):
        self.key = PrivateKey.from_hex(private_key)
        text = next(each for each in request["attachments"] if each["path"] == "automorph-exchange:1")
        self.listing = json.loads(text["description"])
        self.about = [request["id"], agent_id, request["description"], text["description"]]

    def statement(self, kind, body):
        hashes = [sha256(part).hexdigest() for part in (*map(str.encode, self.about), body)]
        return "\n".join([FORMAT, kind, *hashes]).encode()

    def stamp(self, kind, body=b""):
        r, s = decode_dss_signature(self.key.sign(self.statement(kind, body)))
        return f"{FORMAT} {self.key.public_key.format().hex()} {r:064x}{s:064x}"

    def seal(self, kind, fields):
        body, ephemeral, iv = json.dumps(fields).encode(), PrivateKey(), os.urandom(12)
        cipher = AESGCM(ephemeral.ecdh(bytes.fromhex(self.listing["key"])))
        sealed = cipher.encrypt(iv, zlib.compress(self.stamp(kind, body).encode() + b"\n" + body), None)
        return {
            "format": FORMAT,
            "kind": kind,
            "sealed": b64encode(ephemeral.public_key.format() + iv + sealed).decode(),
        }

    def winner_key(self):
        raw = b64decode(json.loads(http(self.listing["link"]))["sealed"])
        signed = AESGCM(self.key.ecdh(raw[:33])).decrypt(raw[33:45], raw[45:], None)
        stamp, body = zlib.decompress(signed).split(b"\n", 1)
        name, author, signature = stamp.decode().split(" ")
        der = encode_dss_signature(int(signature[:64], 16), int(signature[64:], 16))
        assert (name, author) == (FORMAT, self.listing["key"])
        assert PublicKey(bytes.fromhex(author)).verify(der, self.statement("key", body))
        return json.loads(body)

    def read_input(self, folder):
        """Return the input's value, and its files by name."""
        key = self.winner_key()
        (folder / "identity").write_text(key["manifest"]["identity"])
        rest, found = run("age", "-d", "-i", folder / "identity", stdin=http(key["input_link"])), {}
        for part in (key["manifest"]["value"], *key["manifest"]["files"]):
            found[part["name"]], rest = rest[: part["size"]], rest[part["size"] :]
            assert sha256(found[part["name"]]).hexdigest() == part["sha256"]
        assert not rest
        return json.loads(found.pop("")), found

    def upload_result(self, value, files):
        """Return the sealed result."""
        identity = run("age-keygen").split()[-1]
        recipient = run("age-keygen", "-y", stdin=identity).strip()
        contents = {"": json.dumps(value).encode(), **files}
        bundle = run("age", "-r", recipient, stdin=b"".join(contents.values()))
        http(self.winner_key()["result_link"], bundle, "PUT")
        parts = [
            {"name": name, "size": len(data), "sha256": sha256(data).hexdigest()}
            for name, data in contents.items()
        ]
        return self.seal(
            "result", {"manifest": {"identity": identity.decode(), "value": parts[0], "files": parts[1:]}}
        )
