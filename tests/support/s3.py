"""A real S3 server, SeaweedFS, on loopback, with its telemetry off. Its first writes wait 15 s."""

import json
import os
import socket
import subprocess
import time
import urllib.error
import urllib.request
from contextlib import ExitStack, contextmanager
from datetime import timedelta
from pathlib import Path

import obstore

from tests.support.programs import require

_PORTS = [f"{part}.port{kind}" for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")]


class S3:
    """`environment` holds what a buyer needs in order to use `url`."""

    url = "s3://jobs/automorph"

    def __init__(self, port):
        self.environment = {
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}",
            "AWS_ALLOW_HTTP": "true",
            "AWS_REGION": "us-east-1",
            "AWS_ACCESS_KEY_ID": "buyer",
            "AWS_SECRET_ACCESS_KEY": "the-buyers-storage-secret",
        }
        settings = {name.lower(): value for name, value in self.environment.items() if "HTTP" not in name}
        self._bucket = obstore.store.S3Store("jobs", config=settings, client_options={"allow_http": True})

    def objects(self):
        """Return each stored object's content by its name."""
        names = [entry["path"] for entry in self._bucket.list().collect()]
        return {name: bytes(self._bucket.get(name).bytes()) for name in names}

    def put(self, name, content):
        self._bucket.put(name, content)

    def _create_bucket(self):
        """Return whether the server took the bucket, and a first object."""
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        try:
            # SeaweedFS makes a missing bucket when its admin writes to it.
            link = obstore.sign(self._bucket, "PUT", "probe", timedelta(minutes=5))
            opener.open(urllib.request.Request(link, bytes(5000), method="PUT"), timeout=60).close()
        except OSError:
            return False
        self._bucket.delete("probe")
        return True


@contextmanager
def running_s3(folder):
    with ExitStack() as held:
        ports = {
            name: held.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1]
            for name in _PORTS
        }
    s3 = S3(ports["s3.port"])
    keys = {"accessKey": "buyer", "secretKey": s3.environment["AWS_SECRET_ACCESS_KEY"]}
    users = {"identities": [{"name": "buyer", "credentials": [keys], "actions": ["Admin"]}]}
    (folder / "s3.json").write_text(json.dumps(users))
    options = ports | {
        "dir": folder,
        "ip": "127.0.0.1",
        "ip.bind": "127.0.0.1",
        "master.telemetry": "false",
        "master.peers": "none",
        "master.volumeSizeLimitMB": 64,
        "volume.max": 30,
        "volume.minFreeSpace": "100MiB",
        "s3": "true",
        "s3.config": folder / "s3.json",
        "s3.port.iceberg": 0,
    }
    command = [require("weed"), "server", *(f"-{name}={value}" for name, value in options.items())]
    environment = {"HOME": str(folder), "PATH": os.defpath}
    with (folder / "log").open("wb") as log:
        server = subprocess.Popen(command, cwd=folder, stdout=log, stderr=log, env=environment)
    try:
        deadline = time.monotonic() + 120
        while not s3._create_bucket():
            assert server.poll() is None and time.monotonic() < deadline, (folder / "log").read_text()[-3000:]
            time.sleep(0.1)
        yield s3
    finally:
        server.kill()
        server.wait()
        for port in ports.values():  # it has no setting that moves all of these
            for left in Path("/tmp").glob(f"seaweedfs-*-{port}.sock"):
                left.unlink()
