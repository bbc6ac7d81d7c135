"""The profile's wallet pays the registration fee, and takes refunds, on a real chain."""

import asyncio

from automorph_sdk.client import Profile, register_new_agent
from automorph_sdk.sandbox import Sandbox
from tests.bitcoin.support import assert_accounts_match_the_chain, funded_wallet
from tests.ptlc.support import funded
from tests.support.cli import automorph_json


async def test_the_profiles_wallet_pays_the_fee_and_takes_refunds(node):
    wallet = funded_wallet(node, 100_000)
    with Sandbox(node=node.esplora_url, registration_fee=2000) as sandbox:
        registering = asyncio.create_task(register_new_agent("a", sandbox.url, profile="default"))
        while not (await asyncio.wait([registering], timeout=0.5))[0]:
            await asyncio.to_thread(node.mine)
        client, _, verified = registering.result()
        async with client:
            assert verified["data"]["fee"] == 2200
            assert wallet.owns((await client.get_wallets()).wallets[0].address)
            escrow = funded(key=client.identity.private_key)
            await client.escrows.restore("r", {"escrow": escrow.answer()})
        assert_accounts_match_the_chain(node, wallet)

        Profile().policy_path.write_text('block = ["refund"]')
        by_default = automorph_json("refund", "r")
        assert by_default["txid"] == automorph_json("refund", "r", "--to", wallet.address())["txid"]
