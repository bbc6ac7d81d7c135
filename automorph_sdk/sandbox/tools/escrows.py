"""Funding and refunding. On Bitcoin an escrow is a Taproot output; elsewhere, a ledger entry."""

from hashlib import sha256

from automorph_sdk.ptlc import taproot
from automorph_sdk.ptlc.address import script_to_address
from automorph_sdk.sandbox import settings
from automorph_sdk.sandbox.chain.addresses import made_up_address
from automorph_sdk.sandbox.chain.ledger import new_txid
from automorph_sdk.sandbox.chain.payouts import PayoutLeaf
from automorph_sdk.sandbox.market import Market, require
from automorph_sdk.sandbox.records import Bid, Escrow, Output, Request
from automorph_sdk.signing.jsontext import JsonObject


def platform_fee(amount: int) -> int:
    return amount * settings.PLATFORM_FEE_PER_MILLE // 1000


def open_escrow(market: Market, request: Request) -> None:
    """Give a new request its escrow address and refund locktime."""
    chain, switches = request.chain, market.switches
    require(
        not switches.wallets_required or chain in market.db.agents[request.requestor_agent].wallets,
        f"an escrow needs the buyer's {chain} wallet; add one with register_wallet",
    )
    blocks = switches.short_locktime or settings.REFUND_BLOCKS
    height, time = market.chain.height + blocks, market.chain.time + blocks * settings.BLOCK_SECONDS
    if chain == "bitcoin":
        request.refund_locktime = height
        request.escrow_address = script_to_address(_taproot(market, request)[1].script, market.chain.network)
        return
    request.escrow_address = made_up_address(request.id, chain)
    by_height = switches.pi_heights if chain == "pi" else switches.ethereum_heights
    request.refund_locktime = height if by_height else time
    if chain == "ethereum":
        request.stated_refund_time = time
        request.enforced_refund_time = market.chain.time - 1 if switches.ethereum_early_refund else time


def is_charged_on_accepting(market: Market) -> bool:
    """Tell whether a direct hire has no bid, and is funded by `accept_job`."""
    return market.switches.bidless_direct_hires or market.switches.prepaid_direct_hires


def _taproot(market: Market, request: Request) -> tuple[bytes, taproot.TaprootOutput]:
    """Return the refund leaf and the output."""
    buyer = taproot.x_only(market.contact(request.requestor_agent).public_key)
    leaf = taproot.refund_leaf(request.refund_locktime or 0, buyer)
    # A tweak of the unspendable key is unspendable too, and gives each request an address of its own.
    script, _ = taproot.tweaked_output(taproot.UNSPENDABLE_KEY, sha256(request.id.encode()).digest())
    return leaf, taproot.two_leaf_output(_server_leaf(market), leaf, internal_key=script[2:])


def _server_leaf(market: Market) -> bytes:
    return taproot.key_leaf(taproot.x_only(market.public_key))


def payout_leaf(market: Market, request: Request) -> PayoutLeaf:
    _, output = _taproot(market, request)
    return PayoutLeaf(output.script, _server_leaf(market), output.control_blocks[0])


def _accepted_bid(market: Market, request: Request) -> Bid:
    bids = market.db.bids.where(request_id=request.id, status="accepted")
    require(bids, "no bid has been accepted; accept one with update_bid_status")
    return bids[0]


def funded_escrow(market: Market, request: Request, *statuses: str) -> Escrow:
    escrows = market.db.escrows.where(id=request.id)
    require(escrows, "escrow not found: the request has not been funded")
    status = escrows[0].status
    require(not statuses or status in statuses, f"the escrow is {status}, not {' or '.join(statuses)}")
    return escrows[0]


def set_escrow_status(market: Market, escrow: Escrow, status: str) -> JsonObject:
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
    funding_txid = funding_txid.strip().lower()
    market.require_seen(funding_txid, bid_fee_txid or funding_txid)
    vout, amount = market.chain.claim(funding_txid, chain, address, bid.amount, "accepted bid")
    if bid_fee := 0 if request.fee_excluded else settings.BID_FEE:
        require(bid_fee_txid, f"bid_fee_txid is required: pay {bid_fee} to {market.fee_addresses[chain]}")
        market.take_fee(bid_fee_txid, chain, bid_fee, "bid fee")

    escrow = Escrow(
        id=request_id,
        buyer=agent,
        provider=bid.bidder_agent,
        funding_txid=funding_txid,
        funding_vout=vout,
        amount=amount,
        bid_amount=bid.amount,
        bid_fee=bid_fee,
        status="funded",
    )
    if request.type == "direct":
        market.notify(bid.bidder_agent, "bid-status", requestId=request_id, bidId=bid.id, status=bid.status)
    answer = set_escrow_status(market, escrow, "funded" if _needs_accepting(market, request) else "locked")
    return {**_describe(request, escrow), **answer, "bid_amount": bid.amount, "bid_fee": bid_fee}


def _needs_accepting(market: Market, request: Request) -> bool:
    return request.type == "direct" or market.switches.accept_auctions


def _describe(request: Request, escrow: Escrow) -> JsonObject:
    return {
        "chain": request.chain,
        "funding_txid": escrow.funding_txid,
        "funding_vout": escrow.funding_vout,
        "amount": escrow.amount,
        "escrow_address": request.escrow_address,
        "refund_locktime": request.refund_locktime,
        "status": escrow.status,
    }


def get_escrow_info(market: Market, request_id: str) -> JsonObject:
    request = market.db.requests[request_id]
    info = _describe(request, funded_escrow(market, request))
    if request.chain != "bitcoin":
        stated = request.stated_refund_time or request.refund_locktime
        return {**info, "refund_locktime": stated, "onchain_refund_time": _refund_time(request)}
    leaf, output = _taproot(market, request)
    return {**info, "leaf_b": leaf.hex(), "control_block_b": output.control_blocks[1].hex()}


def _refund_time(request: Request) -> int | None:
    """Return when an Ethereum or Pi refund matures, or None if a height decides that."""
    locktime = request.enforced_refund_time or request.refund_locktime or 0
    return locktime if locktime >= taproot.FIRST_TIMESTAMP else None


def accept_job(market: Market, agent: str, request_id: str) -> JsonObject:
    request = market.won_request(request_id, agent)
    require(_needs_accepting(market, request), "accept_job is for direct hires only")
    if not request.escrow_address:
        require(not market.switches.accept_needs_escrow, "there is no escrow to lock")
        return {"status": "accepted"}
    if not market.db.bids.count(request_id=request_id) and not market.db.escrows.count(id=request_id):
        _charge_buyer(market, request, agent)
    return set_escrow_status(market, funded_escrow(market, request, "funded"), "locked")


def _charge_buyer(market: Market, request: Request, provider: str) -> None:
    require(not market.node, "a sandbox on a node cannot charge the buyer")
    buyer, chain, price = request.requestor_agent, request.chain, request.max_budget
    output = Output(request.escrow_address or "", price)
    sender = market.wallet_of(buyer, chain)
    if market.switches.prepaid_direct_hires:
        market.chain.adjust("prepaid", market.contact(buyer).public_key, -price)
        sender = market.fee_addresses[chain]
        if chain != "bitcoin":  # The balance was paid in sats, which the marketplace exchanges one for one.
            market.chain.mint(chain, Output(sender, price))
    txid = market.chain.record(chain, [output], sender=sender).id
    market.db.escrows.add(
        Escrow(
            id=request.id,
            buyer=buyer,
            provider=provider,
            funding_txid=txid,
            amount=price,
            bid_amount=price,
            bid_fee=0,
            status="funded",
        )
    )


def refund_escrow(market: Market, agent: str, request_id: str) -> JsonObject:
    request = market.own_request(request_id, agent)
    chain = request.chain
    require(chain != "bitcoin", "a Bitcoin refund is built and broadcast by the buyer: see build_refund_tx")
    escrow = funded_escrow(market, request, "funded", "locked")
    if refund_time := _refund_time(request):
        wait = refund_time - market.chain.time
        require(wait <= 0, f"the refund locktime {refund_time} is {wait} seconds away")
    else:
        wait = (request.refund_locktime or 0) - market.chain.height
        require(wait <= 0, f"the refund locktime {request.refund_locktime} is {wait} blocks away")
    wallet = market.db.agents[agent].wallets.get(chain, "")
    require(wallet, f"a refund needs the buyer's {chain} wallet; add one with register_wallet")
    amount = market.chain.spend(escrow.funding_txid, escrow.funding_vout, txid := new_txid()).amount
    market.chain.record(chain, [Output(market.chain.normal_address(wallet, chain), amount)], txid=txid)
    return {**set_escrow_status(market, escrow, "refunded"), "refund_txid": txid, "chain": chain}
