"""`automorph halt`."""

import os
import time
from contextlib import suppress

import click
from click.core import ParameterSource

from automorph_sdk.cli.options import json_option, profile_option
from automorph_sdk.cli.output import clean, note, print_json
from automorph_sdk.client.profile import Profile
from automorph_sdk.common.home import home_directory
from automorph_sdk.errors import InvalidArgumentsError, JobError
from automorph_sdk.guard import tables
from automorph_sdk.guard.runs import find_run
from automorph_sdk.guard.switch import Switch
from automorph_sdk.journal import Journal


@click.command("halt")
@click.argument("reason", nargs=-1)
@click.option("--run", metavar="ID", help="Halt only this run or job, and its children.")
@click.option("--status", is_flag=True, help="Show what is halted, and change nothing.")
@json_option
@profile_option
def command(reason: tuple[str, ...], run: str | None, status: bool, as_json: bool, profile: Profile) -> None:
    """Stop all guarded work, in every process, until `automorph resume`.

    It covers every profile, unless you name one. Marketplace reads and refunds go on.
    """
    profile.require_known()
    began = time.time()
    with Journal(profile.store) as journal:
        switch = Switch(journal)  # It reads no policy, so a broken one cannot prevent a halt.
        if status:
            tables.declare(journal.store)
        else:
            switch.halt(None if run is None else run_id(journal, run), " ".join(reason), home=is_bare())
            if run is None and not is_bare():
                note(f"This halts only the profile {profile.name}. With no profile named, it halts them all.")
        print_halts(switch, as_json, with_others=status and is_bare())
        if not status and (urls := profile.settings.get("notify_url")):
            from automorph_sdk.guard.notifications.notifier import start_notifiers

            tables.declare(journal.store, lazily=True)
            for notifier in start_notifiers(switch, urls, since=began):
                notifier.close()


def is_bare() -> bool:
    """Whether no profile is named, by an option or by the environment."""
    source = click.get_current_context().get_parameter_source("profile")
    return source is not ParameterSource.COMMANDLINE and not os.environ.get("AUTOMORPH_PROFILE")


def run_id(journal: Journal, name: str) -> str:
    """Return the run that `name` names: by its id, or as the commands for jobs name a job."""
    store = journal.store
    if found := find_run(store, name):
        return found
    from automorph_sdk.jobs.store import JobStore

    with suppress(JobError):
        return JobStore(store).get(name).id
    raise InvalidArgumentsError(
        f"{name!r:.80} does not name one run or job in {store.name}",
        code="not_found",
        hint="Nothing was changed. `automorph jobs` and `automorph journal runs` list the ids.",
    )


def print_halts(switch: Switch, as_json: bool, *, with_others: bool = False) -> None:
    halts = [(switch.store.name, halt) for halt in switch.halts()]
    for other in switch.other_profiles() if with_others else ():
        halts += [(other.store.name, halt) for halt in other.halts() if not halt.home]
    if as_json:
        print_json([halt._asdict() | {"store": store} for store, halt in halts])
        return
    for store, (run, reason, _, home) in halts:
        what = "Everything" if run is None else f"The run {run}"
        where = f"every profile of {home_directory()}" if home else store
        click.echo(clean(f"{what} is halted in {where}{reason and f': {reason}'}"))
    if not halts:
        click.echo(clean(f"Nothing is halted in {switch.store.name}"))
