"""`automorph token`."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import click

from automorph_sdk.cli.models.hosts import TOKEN_VARIABLE
from automorph_sdk.cli.options import AMOUNT_PATTERN, ListingGroup, json_option, profile_option
from automorph_sdk.cli.output import local_time, note, print_json, print_table
from automorph_sdk.client.profile import Profile
from automorph_sdk.common.amounts import describe_amount
from automorph_sdk.common.commands import with_prefixes

if TYPE_CHECKING:
    from automorph_sdk.guard import Budget, Guard
    from automorph_sdk.guard.delegation import Tokens, TokenState

_UNIT_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400}


@click.group("token", cls=ListingGroup)
def command() -> None:
    """Issue, list and revoke the tokens with which sub-agents call the HTTP gateway."""


def _seconds(_context: object, _option: object, text: str) -> int:
    if not (found := re.fullmatch(r"([0-9]{1,9}) ?([smhd])", text.strip().lower())):
        raise click.BadParameter("write a number and a unit, such as 90s, 15m, 2h or 1d")
    return int(found[1]) * _UNIT_SECONDS[found[2]]


def _budgets(_context: object, _option: object, texts: tuple[str, ...]) -> list["Budget"]:
    from automorph_sdk.guard import Budget

    budgets = []
    for text in texts:
        if not (found := re.fullmatch(rf"({AMOUNT_PATTERN})(?: *: *(\w+))?", text.strip())):
            raise click.BadParameter("write whole base units, as in 50000 or 50000:bitcoin")
        budgets.append(Budget(unit=found[2] or "bitcoin", total=int(found[1])))
    return budgets


@command.command()
@click.argument("name")
@click.option(
    "--scope", multiple=True, metavar="PATTERN", help="Its tools. [default: look-ups and whole jobs]"
)
@click.option(
    "--budget",
    "budgets",
    multiple=True,
    metavar="N[:CHAIN]",
    callback=_budgets,
    help="The most it can spend in all; sats unless a chain is named. [default: nothing]",
)
@click.option("--expires", "seconds", default="1h", metavar="TIME", show_default=True, callback=_seconds)
@click.option("--depth", type=int, default=0, show_default=True, help="Levels of tokens that it may hand on.")
@click.option(
    "--gateway", metavar="URL", help=f"Ask this gateway for a child of the token in {TOKEN_VARIABLE}."
)
@profile_option
def issue(name: str, scope: tuple[str, ...], gateway: str | None, profile: Profile, **options: Any) -> None:
    """Print a new token. It is not saved, so it cannot be shown again."""
    options["scope"] = scope or None
    parent = os.environ.get(TOKEN_VARIABLE, "").strip()
    if gateway:
        import asyncio

        from automorph_sdk.integrations.gateway import request_child_token

        if not parent:
            raise click.UsageError(f"--gateway needs the parent token in {TOKEN_VARIABLE}")
        click.echo(asyncio.run(request_child_token(gateway, parent, name, **options)))
        return
    with _opened(profile) as (_, tokens):
        token = tokens.issue(name, **options)
        grant = tokens.verify(token)
    click.echo(token)
    limits = (
        ", ".join(describe_amount(budget.total or 0, budget.unit) for budget in grant.budgets) or "nothing"
    )
    until = local_time(grant.expires)
    note(f"Until {until}, token {grant.id} may call {' '.join(grant.scope)} and spend {limits}.")


@command.command("list")
@click.option("--all", "every", is_flag=True, help="Expired and revoked ones too.")
@json_option
@profile_option
def list_(every: bool, as_json: bool, profile: Profile) -> None:
    """List the active tokens (the default)."""
    with _opened(profile) as (guard, tokens):
        rows = [_described(state, guard) for state in tokens.states(active_only=not every)]
    if as_json:
        print_json(rows)
    elif rows:
        print_table(["id", "holder", "state", "expires", "left to spend", "depth", "scope"], map(_line, rows))
    else:
        note(with_prefixes("No token is active. `automorph token issue NAME` makes one."))


@command.command()
@click.argument("token_id", metavar="ID")
@profile_option
def revoke(token_id: str, profile: Profile) -> None:
    """End a token and all that descend from it. Running gateways refuse their next call."""
    with _opened(profile) as (_, tokens):
        revoked = tokens.revoke(token_id)
    note(f"Revoked: {' '.join(revoked)}" if revoked else "It was revoked already.")


@contextmanager
def _opened(profile: Profile) -> Iterator[tuple["Guard", "Tokens"]]:
    from automorph_sdk.guard import Guard
    from automorph_sdk.guard.delegation import KEY_FILE, Tokens

    profile.require_known()
    with Guard(store=profile.store) as guard:  # no policy, so that a broken one cannot stop a revocation
        yield guard, Tokens(guard, profile.directory / KEY_FILE)


def _described(state: "TokenState", guard: "Guard") -> dict[str, Any]:
    grant = state.grant
    account, limits = [*grant.accounts.items()][-1]
    return {
        "id": grant.id,
        "subject": grant.subject,
        "parent": grant.parent,
        "status": state.status,
        "expires": grant.expires,
        "depth": grant.depth,
        "scope": grant.scope,
        "budgets": [line._asdict() for line in guard.budgets.status(account, limits)],
    }


def _line(row: dict[str, Any]) -> tuple[object, ...]:
    left = ", ".join(
        f"{describe_amount(line['per_call'], line['unit'])} a call"
        if line["left"] is None
        else describe_amount(line["left"], line["unit"])
        for line in row["budgets"]
        if line["left"] is not None or line["per_call"] is not None
    )
    when, scope = local_time(row["expires"]), " ".join(row["scope"])
    return row["id"], row["subject"], row["status"], when, left or "nothing", row["depth"], scope
