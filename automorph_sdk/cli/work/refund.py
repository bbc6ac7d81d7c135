"""`automorph refund`."""

import asyncio
import re
from dataclasses import asdict
from typing import Any, BinaryIO

import click

from automorph_sdk import ptlc
from automorph_sdk.cli.connect import open_client
from automorph_sdk.cli.options import json_option, profile_option, server_option
from automorph_sdk.cli.output import note, print_answer, print_json
from automorph_sdk.client.profile import Profile
from automorph_sdk.escrow.book import Coin
from automorph_sdk.escrow.refunds import RefundOutcome, admitted_refund, coins_to_refund, refund_request
from automorph_sdk.ptlc.psbt import MAX_PSBT_BYTES
from automorph_sdk.ptlc.refund import DEFAULT_FEE_RATE

_COIN = re.compile(r"([0-9a-fA-F]{64}):([0-9]{1,10}):([0-9]{1,16})")


def _parse_coin(_context: click.Context, _option: click.Parameter, text: str | None) -> Coin | None:
    if text is None:
        return None
    if not (parts := _COIN.fullmatch(text.strip())):
        raise click.BadParameter(
            "write the transaction id, the output's number and its sats, joined by colons"
        )
    return Coin(parts[1], int(parts[2]), int(parts[3]))


def _print_transaction(refund: ptlc.UnsignedRefund, as_json: bool) -> None:
    if as_json:
        maturity = {"maturesAtHeight": refund.maturesAtHeight, "maturesAtTime": refund.maturesAtTime}
        print_json({"chain": "bitcoin", **asdict(refund), **maturity})
        return
    note(f"Refund {refund.txid} returns {refund.amount:,} sats, after a fee of {refund.fee:,}.")
    if isinstance(refund, ptlc.Refund):
        note(f"It is not sent yet. Broadcast this transaction once the chain reaches {refund.matures}:")
        click.echo(refund.txHex)
    else:
        note("Sign this PSBT, then repeat the command with --finalize FILE in place of --unsigned:")
        click.echo(refund.psbt)


def print_refund(outcome: RefundOutcome, as_json: bool) -> None:
    if outcome.transaction:
        _print_transaction(outcome.transaction, as_json)
    else:
        facts = {"chain": outcome.chain, "status": "refunded", "txid": outcome.txid}
        print_answer(facts, as_json)


@click.command("refund")
@click.argument("request_id", metavar="REQUEST", type=str.strip)
@click.option("--to", metavar="ADDRESS", help="Where a Bitcoin refund goes.")
@click.option("--fee-rate", type=float, default=DEFAULT_FEE_RATE, show_default=True, help="In sat/vB.")
@click.option("--fee", type=int, metavar="SATS", help="The whole fee, in place of a rate.")
@click.option(
    "--coin",
    metavar="TXID:VOUT:SATS",
    callback=_parse_coin,
    help="Refund this output of the escrow alone, in place of those that are known.",
)
@click.option("--unsigned", is_flag=True, help="Print a PSBT for an outside signer.")
@click.option("--finalize", type=click.File("rb"), help="Finish this signed PSBT; - is stdin.")
@click.option("--check", is_flag=True, help="Refund nothing: check the signed terms before you pay.")
@click.option("--height", type=int, help="With --check: the chain's height.")
@click.option("--max-days", type=float, help="With --check: the longest wait to accept.  [default: 90]")
@json_option
@profile_option
@server_option
def command(
    request_id: str,
    to: str | None,
    fee_rate: float,
    fee: int | None,
    coin: Coin | None,
    unsigned: bool,
    finalize: BinaryIO | None,
    check: bool,
    height: int | None,
    max_days: float | None,
    as_json: bool,
    profile: Profile,
    server: str | None,
) -> None:
    """Take back the money in an escrow.

    On Bitcoin this prints a signed transaction for you to broadcast, and needs no server. On other
    chains it asks the marketplace for the refund.
    """
    if unsigned + bool(finalize) + check > 1:
        raise click.UsageError("give only one of --unsigned, --finalize and --check")
    if not check and (height, max_days) != (None, None):
        raise click.UsageError("--height and --max-days go with --check")
    if (unsigned or finalize) and to is None:
        raise click.UsageError("a PSBT needs --to ADDRESS")
    public_key = profile.load().identity.public_key
    fees: dict[str, Any] = {"fee_rate": fee_rate, "fee": fee}

    async def run() -> None:
        async with open_client(profile, server) as client:
            if check:
                terms = await client.escrows.check_terms(client, request_id, height=height, max_days=max_days)
                print_answer(terms._asdict(), as_json)
            elif to is not None and (unsigned or finalize):
                coins = await coins_to_refund(client, request_id, coin)
                if finalize:
                    psbt = finalize.read(MAX_PSBT_BYTES + 1)
                    refund = ptlc.finalize_refund_psbt(psbt, coins, public_key, to)
                    async with admitted_refund(client, coins, to, refund, False):
                        _print_transaction(refund, as_json)
                else:
                    _print_transaction(ptlc.build_refund_psbt(coins, public_key, to, **fees), as_json)
            else:
                print_refund(await refund_request(client, request_id, to, coin=coin, **fees), as_json)

    asyncio.run(run())
