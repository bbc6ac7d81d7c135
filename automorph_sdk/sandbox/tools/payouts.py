"""Releasing an escrow, and claiming one whose payout failed."""

from automorph_sdk.sandbox import settings
from automorph_sdk.sandbox.chain.addresses import segwit_address
from automorph_sdk.sandbox.chain.ledger import MINERS, new_txid
from automorph_sdk.sandbox.chain.payouts import payout_fee, sign_payout, smallest_output
from automorph_sdk.sandbox.market import Market, require
from automorph_sdk.sandbox.records import Escrow, Output, Request
from automorph_sdk.sandbox.tools.escrows import funded_escrow, payout_leaf, platform_fee, set_escrow_status
from automorph_sdk.signing.jsontext import JsonObject
from automorph_sdk.signing.keys import verify_message


def release_escrow(market: Market, agent: str, request_id: str) -> JsonObject:
    request = market.own_request(request_id, agent)
    escrow = _payable(market, request, "locked")
    if market.db.world.payouts_fail:
        return set_escrow_status(market, escrow, "approved")
    address = market.wallet_of(escrow.provider, request.chain)
    if market.switches.segwit_payouts and request.chain == "bitcoin":
        address = segwit_address(market.contact(escrow.provider).public_key, market.chain.network)
    return _pay_out(market, request, escrow, address)


def claim_payment(
    market: Market, agent: str, request_id: str, claim_to_address: str, signature: str = ""
) -> JsonObject:
    request = market.won_request(request_id, agent)
    signed = verify_message(market.contact(agent).public_key, f"{agent}|{claim_to_address}", signature)
    require(signed, "signature is not this agent's over its id and claim_to_address")
    escrow = _payable(market, request, "approved")
    return _pay_out(market, request, escrow, market.chain.normal_address(claim_to_address, request.chain))


def _payable(market: Market, request: Request, status: str) -> Escrow:
    escrow = funded_escrow(market, request, status)
    require(market.db.results.count(request_id=request.id, status="complete"), "no result is complete")
    return escrow


def _pay_out(market: Market, request: Request, escrow: Escrow, address: str) -> JsonObject:
    chain, platform = request.chain, platform_fee(escrow.bid_amount)
    keeper = (
        market.fee_addresses[chain] if market.switches.surplus_kept else market.wallet_of(escrow.buyer, chain)
    )
    change = [
        Output(market.fee_addresses[chain], platform),
        Output(keeper, escrow.amount - escrow.bid_amount),
    ]
    if market.node:
        # Change too small to be relayed goes to the miners.
        change = [output for output in change if output.amount >= smallest_output(output.address)]
        miner = _real_miner_fee(
            market, escrow.bid_amount - platform - smallest_output(address), 1 + len(change)
        )
    else:
        change = [output for output in change if output.amount]
        miner = min(settings.BITCOIN_MINER_FEE, escrow.bid_amount - platform) if chain == "bitcoin" else 0
    escrow.fees = platform + miner
    outputs, txid = [Output(address, escrow.bid_amount - escrow.fees), *change], new_txid()
    if market.node:
        txid, escrow.payout = sign_payout(
            market.db.world.private_key, escrow, payout_leaf(market, request), outputs
        )
    market.chain.spend(escrow.funding_txid, escrow.funding_vout, txid)
    market.chain.adjust(chain, MINERS, miner)
    payout = market.chain.record(chain, outputs, txid=txid)
    payout.claimed = True  # or its platform fee would pass for someone's bid fee
    market.db.transactions.save(payout)
    return {
        **set_escrow_status(market, escrow, "released"),
        "release_txid": txid,
        "amount": escrow.bid_amount,
        "payout_amount": outputs[0].amount,
        "platform_fee": platform,
        "miner_fee": miner,
    }


def _real_miner_fee(market: Market, most: int, outputs: int) -> int:
    require(most >= payout_fee(outputs, 1), "the escrow is too small for a payout that nodes would relay")
    return min(payout_fee(outputs, market.payout_fee_rate), most)
