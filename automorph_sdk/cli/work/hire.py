"""`automorph hire`."""

import asyncio
import json
from pathlib import Path
from typing import Any

import click

from automorph_sdk.cli.connect import open_client
from automorph_sdk.cli.options import Amount, json_option, profile_option, server_option
from automorph_sdk.cli.output import clean, note
from automorph_sdk.cli.work.batch_file import read_batch
from automorph_sdk.cli.work.batch_view import show_batch
from automorph_sdk.cli.work.job_options import answer_options, output_option, passes
from automorph_sdk.cli.work.job_view import Guide, default_wallet, read_yes_or_no
from automorph_sdk.client.async_client import AutomorphClient
from automorph_sdk.client.profile import Profile
from automorph_sdk.common.amounts import describe_amount
from automorph_sdk.common.callbacks import call_back
from automorph_sdk.common.commands import command_line
from automorph_sdk.common.files import make_private_folder
from automorph_sdk.errors import InvalidArgumentsError
from automorph_sdk.jobs.buyer.batches import DEFAULT_CONCURRENCY, Batch, plan_batch
from automorph_sdk.jobs.buyer.drafts import save_draft
from automorph_sdk.jobs.buyer.hiring import submit
from automorph_sdk.jobs.buyer.job import Job
from automorph_sdk.jobs.buyer.terms import DEFAULT_MAX_FEE, checked_task
from automorph_sdk.jobs.program import Program
from automorph_sdk.jobs.queue import DEFAULT_QUEUE
from automorph_sdk.jobs.runtime import JobRuntime
from automorph_sdk.money.wallets.manual import ManualWallet, has_terminal
from automorph_sdk.signing.jsontext import parse_json

_SECONDS = click.FloatRange(min=0)


@click.command("hire")
@click.argument("task", required=False)
@click.option("--budget", type=Amount(), help="The most to pay the seller; sats on Bitcoin.")
@answer_options
@click.option(
    "--file",
    "files",
    multiple=True,
    type=click.Path(exists=True, dir_okay=False),
    help="A file that only the winner can read. May be repeated.",
)
@click.option("--input", metavar="JSON", type=parse_json, help="A value that only the winner can read.")
@output_option
@click.option(
    "--storage", metavar="URL", help="Where the encrypted files are kept, such as s3://bucket/folder."
)
@click.option("--anyone", is_flag=True, help="Let any seller win, and so read the files.")
@click.option(
    "--seller-key",
    "seller_keys",
    multiple=True,
    metavar="AGENT=KEY",
    help="A seller's public key, so that the marketplace is not asked. May be repeated.",
)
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
@click.option(
    "--attempts", type=click.IntRange(1), help="Sellers to try, each after a bad or missing result."
)
@click.option("--min-rating", type=click.FloatRange(1, 10), help="Pass over bidders rated lower, or unrated.")
@click.option(
    "--key", help="The same key gives the same job or batch. [default for a batch: its file's name]"
)
@click.option(
    "--batch",
    type=click.Path(dir_okay=False, path_type=Path),
    help='Hire for each row of a CSV file with a "task" column, or of JSON lines.',
)
@click.option(
    "--concurrency",
    type=click.IntRange(1),
    default=DEFAULT_CONCURRENCY,
    show_default=True,
    help="Jobs of a batch that are under way at once.",
)
@click.option(
    "--submit", "submits", is_flag=True, help="Save it for `automorph worker` to pay for, and return."
)
@click.option(
    "--check-name", metavar="NAME", help="With --submit: the worker's check that judges the result."
)
@json_option
@profile_option
@server_option
def command(
    task: str | None,
    budget: int | None,
    yes: bool,
    check: Program | None,
    output: Path | None,
    batch: Path | None,
    concurrency: int,
    submits: bool,
    check_name: str | None,
    as_json: bool,
    profile: Profile,
    server: str | None,
    **terms: Any,
) -> None:
    """Hire the cheapest bidder for TASK, and pay when the result is good.

    It asks before paying into escrow, and again before releasing the escrow to the seller. Progress goes to
    stderr and the result to stdout. Running a batch again resumes it, and pays for nothing twice.
    """
    terms |= {name: terms[name] or None for name in ("tags", "files")}
    if not all("=" in pair for pair in terms["seller_keys"]):
        raise click.UsageError("write --seller-key AGENT=KEY, with the seller's id before its key")
    terms["seller_keys"] = dict(pair.partition("=")[::2] for pair in terms["seller_keys"])
    if output and submits:
        raise click.UsageError(
            "with --submit, save the result later: `automorph jobs resume JOB --output DIR`"
        )
    if (task is None) == (batch is None):
        raise click.UsageError("give a TASK, or --batch FILE")
    if (check if submits else check_name) is not None:
        raise click.UsageError("--check is for this command to run; with --submit, give --check-name")
    if batch:
        lines, rows = zip(*read_batch(batch), strict=True)
        shared = terms | {"budget": budget, "key": terms["key"] or batch.name}
        # Before an agent is made or anything is asked. Its id has no bearing on what is checked.
        name, planned = plan_batch("-", rows, shared, lambda number: f"{batch}, line {lines[number]}")
    elif budget is None:
        raise click.UsageError("Missing option '--budget'.")
    else:
        planned = [terms | {"task": checked_task(task), "budget": budget}]
    most = sum(each["budget"] * (each.get("attempts") or 1) for each in planned)
    if most and not (yes or submits or has_terminal()):
        raise InvalidArgumentsError(
            "there is no terminal at which to ask before paying", hint="Add --yes to pay without being asked."
        )

    if output:
        make_private_folder(output)  # before anything is paid

    async def run() -> None:
        async with open_client(profile, server) as client:
            if submits:
                return await _submit(client, planned, check_name, as_json)
            wallet = await default_wallet(client, terms["chain"])
            if most and isinstance(wallet, ManualWallet) and (batch or not has_terminal()):
                await client.fetch_server_public_key()  # a sandbox that is down is the likelier cause
                raise InvalidArgumentsError(
                    "with no wallet you pay by hand, which takes a terminal and a single job",
                    code="no_wallet",
                    hint="Run `automorph wallet create`, or call hire() with a wallet of your own.",
                )
            if not batch:
                # A worker may go on with it only if nobody is to be asked.
                queue = DEFAULT_QUEUE if yes and not isinstance(wallet, ManualWallet) else None
                options: dict[str, Any] = {"wallet": wallet, "store": None, "held": True, "queue": queue}
                job = Job(await save_draft(client, str(task), budget or 0, terms, **options))
                return await Guide(job, wallet, yes, check, as_json, output).finish()
            cost = describe_amount(most, terms["chain"])
            if (
                most
                and not yes
                and not await call_back(
                    read_yes_or_no, f"Pay up to {cost}, plus fees, for {len(planned):,} tasks?"
                )
            ):
                raise click.Abort
            unseen = yes and await JobRuntime.of(client).has_play_money()
            judge = passes(check) if check else _accept if unseen else None
            await show_batch(
                Batch(client, name, planned, judge, concurrency=concurrency), list(lines), as_json, output
            )
            return None

    asyncio.run(run())


async def _accept(_result: object) -> bool:
    return True


async def _submit(
    client: AutomorphClient, planned: list[dict[str, Any]], check: str | None, as_json: bool
) -> None:
    for options in planned:
        job = await submit(client, **options, check=check)
        click.echo(clean(json.dumps(job.summary(), default=str)) if as_json else job.id)
    note(f"Saved. `{command_line('worker')}` takes it from here.")
