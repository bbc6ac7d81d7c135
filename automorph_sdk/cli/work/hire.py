"""`automorph hire`."""

import asyncio
from typing import Any

import click

from automorph_sdk.cli.connect import open_client
from automorph_sdk.cli.options import Amount, json_option, profile_option, server_option
from automorph_sdk.cli.work.job_options import answer_options
from automorph_sdk.cli.work.job_view import Guide, default_wallet
from automorph_sdk.client.profile import Profile
from automorph_sdk.errors import InvalidArgumentsError
from automorph_sdk.jobs.buyer.job import Job
from automorph_sdk.jobs.buyer.terms import DEFAULT_MAX_FEE, checked_task
from automorph_sdk.jobs.program import Program
from automorph_sdk.money.wallet import ManualWallet, has_terminal

_SECONDS = click.FloatRange(min=0)


@click.command("hire")
@click.argument("task")
@click.option("--budget", type=Amount(), required=True, help="The most to pay the seller; sats on Bitcoin.")
@answer_options
@click.option("--skill", help="Ask the sellers of this skill. `automorph call list_skills` lists them.")
@click.option("--tag", "tags", multiple=True, help="Ask the sellers with this tag. May be repeated.")
@click.option("--provider", metavar="AGENT", help="Hire this agent directly, at the whole budget.")
@click.option("--chain", default="bitcoin", show_default=True, help="bitcoin, ethereum or pi.")
@click.option(
    "--window",
    type=_SECONDS,
    metavar="SECONDS",
    help="How long to gather bids. [default: 60; 1 on the sandbox]",
)
@click.option(
    "--timeout",
    type=_SECONDS,
    metavar="SECONDS",
    help="How long to wait for a result. [default: 3600; 600 on the sandbox]",
)
@click.option(
    "--max-fee",
    type=Amount(),
    default=DEFAULT_MAX_FEE,
    show_default=True,
    help="The highest bid fee.",
)
@json_option
@profile_option
@server_option
def command(
    task: str,
    budget: int,
    yes: bool,
    check: Program | None,
    tags: tuple[str, ...],
    as_json: bool,
    profile: Profile,
    server: str | None,
    **terms: Any,
) -> None:
    """Hire the cheapest bidder for TASK, and pay when the result is good.

    It asks before paying into escrow, and again before releasing the escrow to the seller. Progress goes to
    stderr and the result to stdout.
    """
    checked_task(task)
    if budget and not yes and not has_terminal():
        raise InvalidArgumentsError(
            "there is no terminal at which to ask before paying", hint="Add --yes to pay without being asked."
        )

    async def run() -> None:
        async with open_client(profile, server) as client:
            wallet = await default_wallet(client)
            if budget and isinstance(wallet, ManualWallet) and not has_terminal():
                await client.fetch_server_public_key()  # a sandbox that is down is the likelier cause
                raise InvalidArgumentsError(
                    "outside the sandbox you pay by hand, which takes a terminal",
                    code="no_wallet",
                    hint="To pay from a program, call hire() with a wallet of your own.",
                )
            job = await Job.create(client, task, budget=budget, wallet=wallet, tags=tags or None, **terms)
            await Guide(job, wallet, yes, check, as_json).finish()

    asyncio.run(run())
