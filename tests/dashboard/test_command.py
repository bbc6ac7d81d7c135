import asyncio
import json
import os
import signal
import socket
from subprocess import PIPE

import aiohttp

from automorph_sdk.guard import Guard, Policy
from automorph_sdk.pubsub import verify_notification
from tests.dashboard.support import SECRET, ask
from tests.support.cli import AUTOMORPH, automorph
from tests.support.waiting import until


async def test_it_serves_notifies_and_stops_though_the_policy_is_broken(profile, receiver):
    guard = Guard(Policy(review=["pay"]), profile.store)
    profile.policy_path.write_text("[[budget")
    words = ("dashboard", "--json", "--notify", receiver.url)
    environment = os.environ | {"AUTOMORPH_NOTIFY_SECRET": SECRET}
    process = await asyncio.create_subprocess_exec(
        AUTOMORPH, *words, stdout=PIPE, stderr=PIPE, env=environment
    )
    async with aiohttp.ClientSession() as http:
        try:
            started = json.loads(await process.stdout.readline())
            approval = ask(guard)
            [request] = await until(lambda: receiver.requests)
            assert verify_notification(*request, url=receiver.url, secret=SECRET).data["id"] == approval
            code = started["link"].partition("#code=")[2]
            await http.post(f"{started['url']}api/session", json={"code": code})
            http.headers["Authorization"] = f"Bearer {started['token']}"
            await http.post(f"{started['url']}api/halt")
            assert guard.halts()
            await (await http.ws_connect(f"{started['url']}api/live")).receive()
        finally:
            process.send_signal(signal.SIGINT)
            errors = (await process.communicate())[1].decode()
    guard.close()
    assert process.returncode == 0
    [line] = errors.splitlines()
    assert f"For another, open {started['url']}#code=" in line
    assert code not in line
    assert started["token"] not in line


def test_bad_settings_are_explained():
    assert (
        "AUTOMORPH_NOTIFY_SECRET" in automorph("dashboard", "--notify", "http://127.0.0.1:1", code=2).stderr
    )
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "--port" in automorph("dashboard", "--port", taken.getsockname()[1], code=6).stderr
