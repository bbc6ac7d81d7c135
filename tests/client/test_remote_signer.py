"""Whole jobs in which neither party's key is in this process."""

import asyncio

from automorph_sdk import Seller, hire
from automorph_sdk.client import AutomorphClient, Profile, register_new_agent
from tests.support.remote_signer import RemoteSigner


async def test_signers_in_other_processes_serve_a_sale_and_a_refund(automorph_sandbox):
    sandbox = automorph_sandbox
    with RemoteSigner() as buyer_key, RemoteSigner() as seller_key:
        selling, seller_id, _ = await register_new_agent("s", sandbox.url, profile="s", signer=seller_key)
        await (await register_new_agent("b", sandbox.url, profile="b", signer=buyer_key))[0].close()
        seller = Seller(selling)
        seller.skill("summarization", price=5000)(lambda task: task.text.upper())

        async with selling, seller, AutomorphClient.from_profile("b", signer=buyer_key) as buyer:
            terms = {"budget": 5000, "provider": seller_id, "skill": "summarization"}
            good = await hire(buyer, "say hello", check=bool, **terms)
            assert (good.state, good.result) == ("released", "SAY HELLO")

            bad = await hire(buyer, "say more", check=lambda _: False, **terms)
            assert bad.state == "refund_due"
            before = sandbox.balance(buyer.agent_id)
            await asyncio.to_thread(sandbox.advance, 200)
            await bad.refund()
            assert sandbox.balance(buyer.agent_id) > before + 4000

    assert buyer_key.used == {"shared_secret", "sign_ecdsa", "sign_schnorr", "decrypt"}
    assert "privateKey" not in Profile("b").fields()
