"""Serves the sandbox to one client over standard input and output."""

import asyncio

from automorph_sdk.sandbox.service import MarketService
from automorph_sdk.sandbox.settings import Settings
from automorph_sdk.serving.mcp_server import run_on_stdio


async def serve_stdio(settings: Settings) -> None:
    service = MarketService(settings)
    auctioneer = asyncio.create_task(_close_auctions(service))
    try:
        await run_on_stdio(service.mcp)
    finally:
        auctioneer.cancel()
        await service.close()


async def _close_auctions(service: MarketService) -> None:
    while True:
        service.close_due_auctions()
        await asyncio.sleep(0.1)
