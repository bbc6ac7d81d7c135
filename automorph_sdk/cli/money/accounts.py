"""`automorph accounts`."""

import asyncio
import io
from collections import Counter
from datetime import timedelta

import click

from automorph_sdk.cli.options import json_option, profile_option
from automorph_sdk.cli.output import local_time, note, print_json, print_table
from automorph_sdk.client.profile import Profile
from automorph_sdk.common.amounts import describe_amount
from automorph_sdk.common.times import parse_time
from automorph_sdk.errors import AutomorphError
from automorph_sdk.money.accounts import Accounts, Movement, write_csv
from automorph_sdk.money.wallets.default import profile_wallet
from automorph_sdk.store import Store


def _moment(_context: click.Context, option: click.Parameter, text: str | None) -> float | None:
    """A bare date is a whole day in UTC, which --until includes."""
    if text is None:
        return None
    try:
        moment = parse_time(text := text.strip())
        whole_day = option.name == "until" and len(text) <= len("2027-01-31")
        return (moment + timedelta(days=whole_day)).timestamp()
    except (ValueError, OverflowError):
        raise click.BadParameter("write a date as 2027-01-31, or a time as 2027-01-31T09:30Z") from None


def _catch_up(profile: Profile, accounts: Accounts) -> None:
    """Record what has moved outside any job."""
    from automorph_sdk.money import earnings, local_sandbox
    from automorph_sdk.money.chains.play import PlayChain

    agent = profile.describe() if profile.has_agent else None
    sandbox = asyncio.run(local_sandbox(profile.choose_server())) if agent else None
    if agent and sandbox and not sandbox.on_node:
        earnings.account_for_play_money(accounts, PlayChain(sandbox.url), agent.public_key)
    if wallet := profile_wallet(profile.directory):
        wallet.balance()
        if agent:
            earnings.account_for_key(accounts, wallet.chain, agent.public_key)


def _print_table(rows: list[Movement]) -> None:
    if not rows:
        return note("No money has moved.")
    width = max(len(f"{row.amount:+,}") for row in rows)
    print_table(
        ("time", "job", "kind", "amount".rjust(width), "chain", "transaction"),
        [
            (
                local_time(row.time),
                row.job and row.job[:8],
                row.kind,
                f"{row.amount:+{width},}",
                row.chain,
                row.txid,
            )
            for row in rows
        ],
    )
    totals = Counter[tuple[str, bool]]()
    for row in rows:
        totals[row.chain, row.play_money] += row.amount
    click.echo()
    for (chain, is_play), total in totals.items():
        click.echo(f"Total: {describe_amount(total, chain)}{' of play money' if is_play else ''}")
    return None


@click.command("accounts")
@click.option("--since", metavar="DATE", callback=_moment, help="The first day, in UTC, or a time.")
@click.option("--until", metavar="DATE", callback=_moment, help="The last day, in UTC, or a time.")
@click.option("--chain", metavar="NAME", help="List one chain alone.")
@click.option("--csv", "as_csv", is_flag=True, help="Print CSV.")
@click.option("--offline", is_flag=True, help="List what is recorded, without reading the chain.")
@json_option
@profile_option
def command(
    since: float | None,
    until: float | None,
    chain: str | None,
    as_csv: bool,
    offline: bool,
    as_json: bool,
    profile: Profile,
) -> None:
    """List every movement of money. On each chain, the rows sum to what the agent holds."""
    if as_csv and as_json:
        raise click.UsageError("give only one of --csv and --json")
    if since is not None and until is not None and since >= until:
        raise click.UsageError("--since is after --until")
    profile.require_known()
    with Store(profile.store) as store:
        accounts = Accounts(store)
        try:
            if not offline:
                _catch_up(profile, accounts)
        except AutomorphError as error:
            error.hint += " With --offline, this lists what is recorded already."
            raise
        wallet = profile_wallet(profile.directory)
        holders = [
            *([profile.describe().public_key] if profile.has_agent else []),
            *([wallet.holder] if wallet else []),
        ]
        rows = accounts.rows(since=since, before=until, holders=holders)
    rows = [row for row in rows if chain is None or row.chain == chain.strip().lower()]
    if as_json:
        print_json([row.as_json() for row in rows])
    elif as_csv:
        write_csv(rows, text := io.StringIO())
        click.echo(text.getvalue().encode(), nl=False)
    else:
        _print_table(rows)
