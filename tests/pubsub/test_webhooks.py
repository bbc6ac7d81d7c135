import asyncio
import json
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager

import aiohttp
import pytest
import uvicorn
from fastapi import FastAPI
from hypothesis import given, strategies as st

from automorph_sdk import InvalidArgumentsError
from automorph_sdk.pubsub import WebhookApp, WebhookConfig, webhook_handler
from automorph_sdk.signing import blobs
from tests.pubsub.support import IDENTITY, blob, json_values


def config(**settings):
    keys = {"agent_private_key": IDENTITY.private_key, "server_public_key": IDENTITY.server_public_key}
    return WebhookConfig(agent_id="agent-1", **keys, **settings)


def body(signed_blob):
    return json.dumps({"data": signed_blob}).encode()


@asynccontextmanager
async def serving(app):
    """Yield a function that sends a request to `app` under uvicorn, and returns the status."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        server = uvicorn.Server(uvicorn.Config(app, lifespan="on", log_config=None))
        running = asyncio.create_task(server.serve([listener]))
        async with aiohttp.ClientSession(f"http://127.0.0.1:{listener.getsockname()[1]}") as http:

            async def post(data, path="/", method="POST"):
                async with http.request(method, path, data=data) as response:
                    return response.status

            try:
                yield post
            finally:
                server.should_exit = True
        await running


@pytest.fixture(params=["asgi", "function"])
def receiver(request):
    @asynccontextmanager
    async def plain(settings):
        handle = webhook_handler(settings)
        yield lambda data: asyncio.to_thread(handle, data)

    return plain if request.param == "function" else lambda settings: serving(WebhookApp(settings))


async def test_statuses(receiver):
    seen, errors = [], []
    async with receiver(config(on_bid=seen.append, on_error=errors.append, max_body_bytes=1000)) as post:
        good = blob(1, "bid")
        assert [await post(body(good)), await post(body(good))] == [200, 200]
        assert await post(body(json.loads(blob(2, "bid")))) == 200
        assert await post(body(blob(3, "unknown"))) == 200
        for bad in (body(blob(0, "bid", secret=b"x")), body(blob(0, "bid", age=400)), b"{}", b"\xff", b""):
            assert await post(bad) == 401
        assert await post(body(blob(0, "bid", body={"text": "x" * 1000}))) == 413
    assert [event["body"]["requestId"] for event in seen] == ["r1", "r2"]
    assert [error.code for error in errors] == ["forged", "stale", *["malformed"] * 3, "too_large"]


async def test_a_failed_blob_is_taken_again_however_late_and_then_never(receiver, monkeypatch):
    calls, errors = [], []

    async def fail_once(event):
        calls.append(event)
        if len(calls) == 1:
            raise KeyError

    async with receiver(config(on_payload=fail_once, on_error=errors.append)) as post:
        data, other = body(blob(1)), body(blob(2))
        assert await post(data) == 500
        monkeypatch.setattr(blobs, "time", lambda: time.time() + 3600)
        assert [await post(data), await post(data), await post(other)] == [200, 200, 401]
    assert (len(calls), type(errors[0])) == (2, KeyError)


@pytest.mark.parametrize(("fails", "status"), [(False, 200), (True, 500)])
async def test_copies_that_arrive_together_never_run_side_by_side(receiver, fails, status):
    calls, gate = [], threading.Event()

    def handle(event):
        calls.append(event)
        gate.wait()
        assert not fails

    async with receiver(config(on_payload=handle)) as post:
        data = body(blob())
        copies = asyncio.gather(post(data), post(data), post(data))
        await asyncio.sleep(0.1)
        side_by_side = len(calls) > 1
        gate.set()
        assert await copies == [status] * 3
    assert not side_by_side
    assert fails or len(calls) == 1


def test_threads_handle_each_blob_once():
    seen = []
    handle = webhook_handler(config(on_payload=lambda event: seen.append(event.request_id)))
    bodies = [data for number in range(200) for data in [body(blob(number))] * 4]
    with ThreadPoolExecutor(8) as pool:
        assert set(pool.map(handle, bodies)) == {200}
    assert sorted(seen) == sorted(f"r{number}" for number in range(200))


async def test_it_mounts_in_fastapi_and_limits_a_streamed_body():
    seen, app = [], FastAPI()
    hook = WebhookApp(config(on_payload=seen.append, max_body_bytes=1000))
    app.add_route("/hook", hook)
    app.mount("/mounted", hook)

    async def chunks():
        for _ in range(3):
            yield b"x" * 600

    async with serving(app) as post:
        assert [await post(body(blob(1)), "/hook"), await post(body(blob(2)), "/mounted/")] == [200, 200]
        assert await post(None, "/hook", "GET") == 405
        assert await post(chunks(), "/hook") == 413
    assert len(seen) == 2


@given(
    st.binary(max_size=30)
    | st.text(max_size=30)
    | json_values.map(body)
    | json_values.map(json.dumps).map(body)
)
def test_any_other_body_is_a_401(data):
    errors = []
    assert webhook_handler(config(on_error=errors.append))(data) == 401
    assert [error.code for error in errors] == ["malformed"]


def test_a_parsed_body_is_refused_with_the_cause():
    with pytest.raises(InvalidArgumentsError, match="raw body"):
        webhook_handler(config())({"data": blob()})
