"""`hire --file`, `hire --output` and `sell` carry files byte for byte."""

import asyncio
import os
import subprocess
from contextlib import suppress

from automorph_sdk import ToolError
from automorph_sdk.cli.work.result_files import save_result
from tests.jobs.support import PRICE, call, post_result
from tests.support.cli import AUTOMORPH, automorph, automorph_json, run, running
from tests.support.waiting import until

HIRE = ("hire", "Send it back", "--budget", str(PRICE), "--window", "0", "--yes")


def test_a_binary_file_comes_back_as_it_went(automorph_sandbox, document, tmp_path, monkeypatch):
    monkeypatch.setenv("AUTOMORPH_SERVER", automorph_sandbox.url)
    document.write_bytes(content := b"\xef\xbb\xbf\xff\r\n" + os.urandom(100_000))
    automorph("register", "buyer")
    seller = automorph_json("register", "seller", "--profile", "seller")["agentId"]
    with running(
        AUTOMORPH, "sell", "--profile", "seller", "--price", "1000", "--", "cat", stderr=subprocess.DEVNULL
    ):
        hire = (*HIRE, "--provider", seller, "--file", document)
        job = automorph_json(*hire, "--output", tmp_path / "out", "--check", f"cmp - '{document}'")
        assert (job["state"], job["result_signed"]) == ("released", True)
        assert [file.read_bytes() for file in (tmp_path / "out").iterdir()] == [content]
        assert automorph_json("jobs", "show", job["id"])["files"] == job["files"]
        assert subprocess.run([AUTOMORPH, *hire], capture_output=True, check=True).stdout == content


async def test_the_judge_is_told_that_a_result_is_unsigned(world, bidder, monkeypatch):
    monkeypatch.setenv("AUTOMORPH_SERVER", world.sandbox.url)
    await run("register", "buyer")
    hiring = asyncio.create_task(run(*HIRE, "--provider", bidder.agent_id))

    async def posted():
        return (await call(bidder, "search_requests"))["requests"]

    (request,) = await until(posted, seconds=60)

    async def accepts():
        with suppress(ToolError):
            await call(bidder, "get_escrow_info", request_id=request["id"])
            return await call(bidder, "accept_job", request_id=request["id"])

    await until(accepts, seconds=60)
    await post_result(bidder, request["id"], "some text")
    done = await hiring
    assert done.stdout.strip() == "some text" and "anyone may have written it" in done.stderr


def test_saving_replaces_nothing_and_hides_nothing(tmp_path):
    (out := tmp_path / "out").mkdir()
    (out / "a.txt").write_text("ours")
    (out / "a-2.txt").symlink_to(tmp_path / "elsewhere")
    for name in ("a.txt", ".envrc"):
        (tmp_path / name).write_text("theirs")
    for _ in range(2):
        saved = save_result(None, [tmp_path / "a.txt", tmp_path / ".envrc"], out)
        assert [path.name for path in saved] == ["a-3.txt", "_.envrc"]
    assert (out / "a.txt").read_text() == "ours" and not (tmp_path / "elsewhere").exists()
    assert save_result("one\r\ntwo", [], out)[0].read_bytes() == b"one\r\ntwo"
