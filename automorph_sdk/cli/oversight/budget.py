"""`automorph budget`."""

import click

from automorph_sdk.cli.options import Amount, ListingGroup, json_option, profile_option
from automorph_sdk.cli.output import local_time, note, print_json, print_table
from automorph_sdk.client.profile import Profile
from automorph_sdk.common.amounts import BASE_UNITS, describe_amount

_MOST_LISTED = 20


@click.group("budget", cls=ListingGroup)
def command() -> None:
    """Show what is left of each budget, and correct what it counts."""


@command.command("list")
@json_option
@profile_option
def list_(as_json: bool, profile: Profile) -> None:
    """Show the budgets, and the money that is held (the default)."""
    with profile.open_guard() as guard:
        lines, held = guard.budgets.status(), guard.budgets.reservations()
    if as_json:
        print_json({"budgets": [line._asdict() for line in lines], "held": [each._asdict() for each in held]})
        return
    if not lines:
        note("There is no budget, and nothing has been spent. `automorph policy init` sets one.")
        return
    rows = [
        (
            f"{line.unit} ({BASE_UNITS[line.unit]})" if line.unit in BASE_UNITS else line.unit,
            _limit(line.left),
            _limit(line.per_call),
            _of(line.spent_day, line.per_day),
            _of(line.spent_total, line.total),
        )
        for line in lines
    ]
    print_table(["unit", "left", "per call", "last 24 hours", "in total"], rows)
    if held:
        click.echo()
        latest = [
            (each.id, each.action, describe_amount(each.amount, each.unit), each.job, local_time(each.at))
            for each in held[-_MOST_LISTED:]
        ]
        title = f"Held for open jobs and unknown outcomes ({len(latest)} of {len(held):,})"
        print_table(["id", "action", "amount", "job", "since"], latest, title)


@command.command()
@click.argument("reservation", metavar="ID")
@profile_option
def free(reservation: str, profile: Profile) -> None:
    """Give held money back to the budget: its call did not run, or its job will not be paid."""
    with profile.open_guard() as guard:
        guard.budgets.free(reservation)
    note("Freed.")


@command.command()
@click.argument("reservation", metavar="ID")
@click.option("--job", help="The request's id, where the lost answer was that of create_request.")
@profile_option
def settle(reservation: str, job: str | None, profile: Profile) -> None:
    """State that a call with an unknown outcome did run."""
    with profile.open_guard() as guard:
        guard.budgets.settle(reservation, job)
    note("Settled.")


@command.command()
@click.argument("job")
@click.argument("amount", type=Amount())
@click.option("--unit", default="bitcoin", show_default=True)
@profile_option
def hold(job: str, amount: int, unit: str, profile: Profile) -> None:
    """Count a job that was posted elsewhere, so that it can be funded and released."""
    with profile.open_guard() as guard:
        guard.budgets.hold(job, amount, unit)
    note(f"Holding {describe_amount(amount, unit)} for the job {job}.")


def _limit(amount: int | None) -> str:
    return "no limit" if amount is None else f"{amount:,}"


def _of(spent: int, limit: int | None) -> str:
    return f"{spent:,}" if limit is None else f"{spent:,} of {limit:,}"
