"""Serves the sandbox to one client over standard input and output."""

import asyncio

from mcp.server.stdio import stdio_server

from automorph_sdk.sandbox.service import Service
from automorph_sdk.sandbox.settings import Settings


async def serve_stdio(settings: Settings) -> None:
    service = Service(settings)
    auctioneer = asyncio.create_task(_close_auctions(service))
    try:
        async with stdio_server() as (incoming, outgoing):
            await service.mcp.run(incoming, outgoing, service.mcp.create_initialization_options())
    finally:
        auctioneer.cancel()
        await service.close()


async def _close_auctions(service: Service) -> None:
    while True:
        service.close_due_auctions()
        await asyncio.sleep(0.1)
