"""What the tests of private jobs and signed results share."""

from automorph_sdk.jobs.answers import rows
from tests.exchange.other_client import OtherSeller
from tests.jobs.support import PRICE, call, post_result

SECRET = b"the merger closes on Friday"
QUICK = {"budget": PRICE, "window": 0, "grace": 0}


def reverse(task):
    (out := task.files[0].with_name("reversed.bin")).write_bytes(task.files[0].read_bytes()[::-1])
    return out


def stored(world):
    return list(world.sandbox.files_folder.glob("*"))


async def other_seller(client, job, private_key=None):
    """The client's view of the job, signing with its own key or with `private_key`."""
    (request,) = rows(await call(client, "search_requests", query=job.request_id), "requests")
    return OtherSeller(private_key or client.identity.private_key, client.agent_id, request)


async def bid(client, job, private_key=None):
    if job.state == "draft":
        await job.post()
    other = await other_seller(client, job, private_key)
    await call(client, "create_bid", request_id=job.request_id, amount=PRICE, message=other.stamp("bid"))
    return other


async def win(client, job):
    other = await bid(client, job)
    await job.choose()
    await job.fund()
    return other


async def send(client, job, value):
    return await post_result(client, job.request_id, value)
