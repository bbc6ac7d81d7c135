"""`automorph halt`."""

import os
import re
from contextlib import suppress

import click

from automorph_sdk.cli.options import json_option, profile_option
from automorph_sdk.cli.output import clean, note, print_json
from automorph_sdk.client.profile import Profile
from automorph_sdk.errors import JobError, StoreError
from automorph_sdk.guard.switch import Switch
from automorph_sdk.journal import Journal
from automorph_sdk.store import Store


@click.command("halt")
@click.argument("reason", nargs=-1)
@click.option("--run", metavar="ID", help="Halt only this run or job, and its children.")
@click.option("--status", is_flag=True, help="Show what is halted, and change nothing.")
@json_option
@profile_option
def command(reason: tuple[str, ...], run: str | None, status: bool, as_json: bool, profile: Profile) -> None:
    """Stop all guarded work, in every process, until `automorph resume`.

    Marketplace reads and refunds go on.
    """
    store = Store(profile.store)
    is_new = store.path is not None and not store.path.exists()
    with Journal(store) as journal:
        switch = Switch(journal)  # It reads no policy, so a broken one cannot prevent a halt.
        if not status:
            run = run and run_id(journal, run)
            switch.halt(run, " ".join(reason))
            if run is None and (others := _other_profiles(profile)):
                note(f"This does not halt the other profiles: {', '.join(others)}. Name each with --profile.")
            elif is_new:
                note("No agent has used this store yet. To halt another, give --profile or AUTOMORPH_STORE.")
            with suppress(StoreError):
                if run and not journal.newest(1, run=run.strip()):
                    note(f"No run {run} has started yet; `automorph journal runs` lists those that have.")
        print_halts(switch, as_json)


def run_id(journal: Journal, name: str) -> str:
    """A job is a run, and commands show only the start of its id."""
    if re.fullmatch("[0-9a-f]{8,31}", name):
        from automorph_sdk.jobs.store import JobStore

        with suppress(JobError, StoreError):
            if not journal.newest(1, run=name):
                return JobStore(journal.store).get(name).id
    return name


def _other_profiles(profile: Profile) -> list[str]:
    """Those with an agent, unless all share one store."""
    if os.environ.get("AUTOMORPH_STORE"):
        return []
    agents = profile.directory.parent.glob(f"*/{profile.identity_path.name}")
    return sorted({path.parent.name for path in agents} - {profile.name})


def print_halts(switch: Switch, as_json: bool) -> None:
    halts = switch.halts()
    if as_json:
        print_json([halt._asdict() for halt in halts])
        return
    for run, reason, _ in halts:
        what = "Everything" if run is None else f"The run {run}"
        click.echo(clean(f"{what} is halted in {switch.store.name}{reason and f': {reason}'}"))
    if not halts:
        click.echo(clean(f"Nothing is halted in {switch.store.name}"))
