"""A buyer's private files in a seller's hands."""

import gzip
import random

import pytest

from automorph_sdk.jobs import hire, house_sellers
from automorph_sdk.jobs.records import digest_of
from tests.jobs.support import PRICE, accept
from tests.support.cli import AUTOMORPH, running


async def test_sell_carries_a_binary_file_both_ways(world, buyer, tmp_path):
    await world.agent("seller", profile="default")
    (document := tmp_path / "in.bin").write_bytes(random.Random(1).randbytes(6_000_000))
    with running(AUTOMORPH, "sell", "--", "gzip", "-1"):
        job = await hire(buyer, "Compress", budget=PRICE, files=[document], window=0, check=accept)
    assert gzip.decompress(job.files[0].read_bytes()) == document.read_bytes()


async def test_a_buyers_files_are_deleted_after_the_work_and_after_a_kill(
    world, buyer, bidder, home, tmp_path
):
    (left := home / "tmp" / f"sale-{digest_of(bidder.agent_id)[:8]}-{'0' * 32}-x").mkdir(parents=True)
    (document := tmp_path / "in.txt").write_text("private")
    seen = []
    await world.seller(lambda task: seen.extend(task.files) or task.files[0].read_text(), client=bidder)
    job = await hire(buyer, "Read", budget=PRICE, files=[document], window=0, check=accept)
    assert job.result == "private" and seen[0].parents[1].name.startswith(left.name[:14])
    assert not seen[0].exists() and not left.exists()


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"\xef\xbb\xbfOwls hunt.\r\nOwls see owls.\r\n", "Keywords: owls, hunt, see"),
        (b"\xff\xfe", "only UTF-8"),
    ],
)
async def test_a_sample_seller_works_on_a_text_file(world, buyer, tmp_path, content, words):
    (document := tmp_path / "owls.txt").write_bytes(content)
    async with house_sellers(world.sandbox.url):
        terms = {"skill": "summarization", "window": 0, "grace": 0}
        job = await hire(buyer, "Summarise", budget=PRICE, files=[document], **terms)
    assert words in (job.result or job.record.reason)
