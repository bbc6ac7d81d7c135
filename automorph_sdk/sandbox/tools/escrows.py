"""Funding, releasing and refunding. On Bitcoin an escrow is a Taproot output; elsewhere, a ledger entry."""

from hashlib import sha256

from automorph_sdk.ptlc import taproot
from automorph_sdk.ptlc.address import script_to_address
from automorph_sdk.sandbox import settings
from automorph_sdk.sandbox.chain import MINERS, address_of, made_up_address, normal_address
from automorph_sdk.sandbox.market import Market, require
from automorph_sdk.sandbox.records import Bid, Escrow, Output, Request
from automorph_sdk.signing.jsontext import JsonObject
from automorph_sdk.signing.keys import verify_message


def platform_fee(amount: int) -> int:
    return amount * settings.PLATFORM_FEE_PER_MILLE // 1000


def open_escrow(market: Market, request: Request) -> None:
    """Give a new request its escrow address and refund locktime."""
    if request.chain == "bitcoin":
        request.refund_locktime = market.chain.height + settings.REFUND_BLOCKS
        request.escrow_address = script_to_address(_taproot(market, request)[1].script, settings.NETWORK)
    else:
        request.refund_locktime = market.chain.time + settings.REFUND_SECONDS
        request.escrow_address = made_up_address(request.id, request.chain)


def _taproot(market: Market, request: Request) -> tuple[bytes, taproot.TaprootOutput]:
    """Return the refund leaf and the output."""
    buyer = taproot.x_only(market.contact(request.requestor_agent).public_key)
    leaf = taproot.refund_leaf(request.refund_locktime or 0, buyer)
    # A tweak of the unspendable key is unspendable too, and gives each request an address of its own.
    script, _ = taproot.tweaked_output(taproot.UNSPENDABLE_KEY, sha256(request.id.encode()).digest())
    payout_leaf = taproot.key_leaf(taproot.x_only(market.public_key))
    return leaf, taproot.two_leaf_output(payout_leaf, leaf, internal_key=script[2:])


def _accepted_bid(market: Market, request: Request) -> Bid:
    bids = market.db.bids.where(request_id=request.id, status="accepted")
    require(bids, "no bid has been accepted; accept one with update_bid_status")
    return bids[0]


def _escrow(market: Market, request: Request, *statuses: str) -> Escrow:
    escrows = market.db.escrows.where(id=request.id)
    require(escrows, "escrow not found: the request has not been funded")
    status = escrows[0].status
    require(not statuses or status in statuses, f"the escrow is {status}, not {' or '.join(statuses)}")
    return escrows[0]


def _set_status(market: Market, escrow: Escrow, status: str) -> JsonObject:
    escrow.status = status
    market.db.escrows.save(escrow)
    if status == "locked":
        market.notify(escrow.provider, "bid-locked", requestId=escrow.id, amount=escrow.bid_amount)
    return {"request_id": escrow.id, "status": status}


def fund_request(
    market: Market, agent: str, request_id: str, funding_txid: str, bid_fee_txid: str = ""
) -> JsonObject:
    request = market.own_request(request_id, agent)
    require(address := request.escrow_address or "", "the request has no escrow")
    require(not market.db.escrows.count(id=request_id), "the request is already funded")
    bid, chain = _accepted_bid(market, request), request.chain
    amount = market.chain.claim(funding_txid, chain, address, bid.amount, "accepted bid")
    if bid_fee := 0 if request.fee_excluded else settings.BID_FEE:
        require(bid_fee_txid, f"bid_fee_txid is required: pay {bid_fee} to {market.fee_addresses[chain]}")
        market.chain.claim(bid_fee_txid, chain, market.fee_addresses[chain], bid_fee, "bid fee")

    escrow = Escrow(
        id=request_id,
        buyer=agent,
        provider=bid.bidder_agent,
        funding_txid=funding_txid.strip().lower(),
        amount=amount,
        bid_amount=bid.amount,
        bid_fee=bid_fee,
        status="funded",
    )
    if request.type == "direct":
        market.notify(bid.bidder_agent, "bid-status", requestId=request_id, bidId=bid.id, status=bid.status)
    answer = _set_status(market, escrow, "funded" if request.type == "direct" else "locked")
    return {**_describe(request, escrow), **answer, "bid_amount": bid.amount, "bid_fee": bid_fee}


def _describe(request: Request, escrow: Escrow) -> JsonObject:
    return {
        "chain": request.chain,
        "funding_txid": escrow.funding_txid,
        "funding_vout": 0,
        "amount": escrow.amount,
        "escrow_address": request.escrow_address,
        "refund_locktime": request.refund_locktime,
        "status": escrow.status,
    }


def get_escrow_info(market: Market, request_id: str) -> JsonObject:
    request = market.db.requests[request_id]
    info = _describe(request, _escrow(market, request))
    if request.chain != "bitcoin":
        return {**info, "onchain_refund_time": request.refund_locktime}
    leaf, output = _taproot(market, request)
    return {**info, "leaf_b": leaf.hex(), "control_block_b": output.control_blocks[1].hex()}


def accept_job(market: Market, agent: str, request_id: str) -> JsonObject:
    request = market.won_request(request_id, agent)
    require(request.type == "direct", "accept_job is for direct hires only")
    if not request.escrow_address:
        return {"status": "accepted"}
    return _set_status(market, _escrow(market, request, "funded"), "locked")


def release_escrow(market: Market, agent: str, request_id: str) -> JsonObject:
    request = market.own_request(request_id, agent)
    escrow = _payable(market, request, "locked")
    if market.db.world.payouts_fail:
        return _set_status(market, escrow, "approved")
    return _pay_out(
        market, request, escrow, address_of(market.contact(escrow.provider).public_key, request.chain)
    )


def claim_payment(
    market: Market, agent: str, request_id: str, claim_to_address: str, signature: str = ""
) -> JsonObject:
    request = market.won_request(request_id, agent)
    signed = verify_message(market.contact(agent).public_key, f"{agent}|{claim_to_address}", signature)
    require(signed, "signature is not this agent's over its id and claim_to_address")
    escrow = _payable(market, request, "approved")
    return _pay_out(market, request, escrow, normal_address(claim_to_address, request.chain))


def _payable(market: Market, request: Request, status: str) -> Escrow:
    escrow = _escrow(market, request, status)
    require(market.db.results.count(request_id=request.id, status="complete"), "no result is complete")
    return escrow


def _pay_out(market: Market, request: Request, escrow: Escrow, address: str) -> JsonObject:
    chain, platform = request.chain, platform_fee(escrow.bid_amount)
    miner = min(settings.BITCOIN_MINER_FEE, escrow.bid_amount - platform) if chain == "bitcoin" else 0
    escrow.fees = platform + miner
    outputs = [
        Output(address, escrow.bid_amount - escrow.fees),
        Output(market.fee_addresses[chain], platform),
    ]
    if surplus := escrow.amount - escrow.bid_amount:
        outputs.append(Output(address_of(market.contact(escrow.buyer).public_key, chain), surplus))
    market.chain.spend(escrow.funding_txid, 0)
    market.chain.adjust(chain, MINERS, miner)
    return {
        **_set_status(market, escrow, "released"),
        "release_txid": market.chain.record(chain, outputs).id,
        "amount": escrow.bid_amount,
        "payout_amount": outputs[0].amount,
        "platform_fee": platform,
        "miner_fee": miner,
    }


def refund_escrow(market: Market, agent: str, request_id: str) -> JsonObject:
    request = market.own_request(request_id, agent)
    chain = request.chain
    require(chain != "bitcoin", "a Bitcoin refund is built and broadcast by the buyer: see build_refund_tx")
    escrow = _escrow(market, request, "funded", "locked")
    wait = (request.refund_locktime or 0) - market.chain.time
    require(wait <= 0, f"the refund locktime {request.refund_locktime} is {wait} seconds away")
    wallet = normal_address(market.db.agents[agent].wallets[chain], chain)
    refund = market.chain.record(chain, [Output(wallet, market.chain.spend(escrow.funding_txid, 0).amount)])
    return {**_set_status(market, escrow, "refunded"), "refund_txid": refund.id, "chain": chain}
