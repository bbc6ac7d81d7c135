"""`automorph sell`."""

import asyncio
from contextlib import suppress

import click

from automorph_sdk.cli.connect import open_client
from automorph_sdk.cli.options import Amount, profile_option, server_option
from automorph_sdk.cli.output import note
from automorph_sdk.cli.work.job_view import one_line, show_line
from automorph_sdk.client.profile import Profile
from automorph_sdk.common.amounts import describe_amount
from automorph_sdk.jobs.program import MOST_OUTPUT, Program
from automorph_sdk.jobs.records import JobRecord, Step
from automorph_sdk.jobs.seller.command import CommandSkill, chosen_environment
from automorph_sdk.jobs.seller.seller import Seller, cancel_on_sigterm
from automorph_sdk.money.wallet import sandbox_wallet


def _show_step(record: JobRecord, step: Step) -> None:
    about = f"{step.detail} for: {record.task}" if step.name == "bid" else step.detail
    show_line(step.name, f"{click.style(record.id[:8], dim=True)}  {one_line(about, 80)}")


@click.command("sell", context_settings={"allow_interspersed_args": False})
@click.argument("words", metavar="-- COMMAND [ARGUMENT]...", nargs=-1, required=True)
@click.option("--price", type=Amount(), default=1000, show_default=True, help="In base units.")
@click.option(
    "--chain", type=click.Choice(["bitcoin", "ethereum", "pi"], False), default="bitcoin", show_default=True
)
@click.option("--skill", help="Advertise this skill, and take its requests too.")
@click.option("--tag", "tags", multiple=True, help="Take requests with this tag too. May be repeated.")
@click.option(
    "--untagged/--no-untagged", default=True, help="Bid on requests with no skill or tag. [default: yes]"
)
@click.option("--concurrency", type=click.IntRange(min=1), default=4, show_default=True, help="Runs at once.")
@click.option(
    "--timeout",
    type=click.FloatRange(0, 86_400, min_open=True),
    default=300,
    show_default=True,
    help="Seconds a run.",
)
@click.option(
    "--max-output",
    type=click.IntRange(1, MOST_OUTPUT),
    default=MOST_OUTPUT,
    show_default=True,
    help="Bytes a run.",
)
@click.option(
    "--env",
    "variables",
    metavar="NAME[=VALUE]",
    multiple=True,
    help="Give the program this variable too. May be repeated.",
)
@click.option(
    "--claim-to", metavar="ADDRESS", help="Where to claim a payout that the marketplace failed to send."
)
@profile_option
@server_option
def command(
    words: tuple[str, ...],
    price: int,
    chain: str,
    skill: str | None,
    tags: tuple[str, ...],
    untagged: bool,
    concurrency: int,
    timeout: float,
    max_output: int,
    variables: tuple[str, ...],
    claim_to: str | None,
    profile: Profile,
    server: str | None,
) -> None:
    """Sell the work of a program, until Ctrl-C.

    For each job that is paid into escrow, COMMAND gets the task on stdin, and its stdout is the result.
    Any exit code but 0 reports a failure. Strangers write the tasks, and the program runs as you.
    It gets PATH, the locale and an empty HOME, and of your other variables only those that --env names.
    """
    work = CommandSkill(Program(words, timeout, max_output), chosen_environment(variables)).work

    async def run() -> None:
        cancel_on_sigterm()
        async with open_client(profile, server) as client:
            claims = {chain: claim_to} if claim_to else None
            seller = Seller(client, concurrency=concurrency, claim_to=claims, on_step=_show_step)
            seller.skill(skill, price=price, chain=chain, tags=tags, untagged=untagged)(work)
            async with seller:
                note(f"Agent {client.agent_id} sells at {describe_amount(price, chain)}. Ctrl-C stops it.")
                if await sandbox_wallet(client):
                    other = "buyer" if profile.name != "buyer" else "default"
                    note(f"Try it as another agent: automorph hire TASK --budget 50000 --profile {other}")
                try:
                    await seller.serve()
                finally:
                    note("Stopping, once the jobs in hand are done.")

    with suppress(KeyboardInterrupt, asyncio.CancelledError):
        asyncio.run(run())
