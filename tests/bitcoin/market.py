"""A marketplace on the real node, with a buyer and a seller who each have a profile and a wallet."""

import asyncio
from contextlib import AsyncExitStack

from automorph_sdk.client import register_new_agent
from automorph_sdk.jobs import Job, Seller
from tests.bitcoin.support import funded_wallet

PRICE = 20_000


class Market(AsyncExitStack):
    """Buyers use the Esplora adapter, which a test can spoil. Others use Electrum."""

    def __init__(self, node, sandbox):
        super().__init__()
        self.node, self.sandbox = node, sandbox

    async def agent(self, name, *coins, url=None, **options):
        wallet = await asyncio.to_thread(funded_wallet, self.node, *coins, url=url, profile=name, **options)
        client, _, _ = await register_new_agent(name, self.sandbox.url, profile=name)
        self.push_async_callback(client.close)
        return client, wallet

    async def seller(self, **options):
        client, _ = await self.agent("seller", url=self.node.electrum_url)
        seller = Seller(client, shutdown_timeout=0, margin=0, **options)
        seller.skill(price=PRICE)(lambda task: task.text.upper())
        await self.enter_async_context(seller)
        return client

    async def chosen(self, buyer, bidder, price=PRICE, **options):
        """A job whose bid is accepted, by a seller that will do nothing more."""
        job = await Job.create(buyer, "a task", budget=price, **options)
        await job.post()
        await bidder.call_tool("create_bid", {"request_id": job.request_id, "amount": price})
        await job.choose()
        return job

    async def mine(self, *blocks, **options):
        await asyncio.to_thread(self.node.mine, *blocks, **options)
