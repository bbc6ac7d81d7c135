import os
import socket
from contextlib import closing
from hashlib import sha256
from http.client import HTTPConnection
from urllib.parse import urlsplit

from automorph_sdk.sandbox import Sandbox
from tests.support.waiting import until

WRITE = "ab" * 32
READ = sha256(WRITE.encode()).hexdigest()


def ask(sandbox, method, name, body=None, **headers):
    with closing(HTTPConnection(urlsplit(sandbox.url).netloc, timeout=60)) as connection:
        connection.request(method, f"/api/files/{name}", body, headers)
        response = connection.getresponse()
        return response.status, response.read()


def test_a_read_link_cannot_write_and_files_outlast_a_restart(tmp_path):
    content = os.urandom(3_000_000)
    with Sandbox(tmp_path) as sandbox:
        assert ask(sandbox, "PUT", WRITE, iter([content[:5], content[5:]]))[0] == 200
        ask(sandbox, "PUT", READ, b"other")
        ask(sandbox, "DELETE", READ)
    with sandbox:
        assert ask(sandbox, "GET", READ) == (200, content)
        assert [ask(sandbox, "DELETE", WRITE)[0] for _ in range(2)] == [204, 204]
        assert ask(sandbox, "GET", READ)[0] == 404


def test_bad_requests_are_refused(sandbox):
    assert [ask(sandbox, "GET", name)[0] for name in ("", "../marketplace.db", WRITE.upper())] == [404] * 3
    assert ask(sandbox, "PUT", WRITE, b"x", Origin="https://example.com")[0] == 403
    assert ask(sandbox, "PUT", WRITE, **{"Content-Length": str(4 << 30)})[0] == 413


async def test_a_cut_upload_and_a_sandbox_in_memory_leave_nothing():
    with Sandbox() as sandbox:
        folder, address = sandbox.files_folder, urlsplit(sandbox.url)
        with socket.create_connection((address.hostname, address.port)) as link:
            head = f"PUT /api/files/{WRITE} HTTP/1.1\r\nHost: {address.netloc}\r\nContent-Length: 9\r\n\r\n"
            link.sendall(head.encode() + b"part")
            await until(lambda: list(folder.glob(".*")), 20)
        await until(lambda: not list(folder.iterdir()), 20)
    assert not folder.exists()
