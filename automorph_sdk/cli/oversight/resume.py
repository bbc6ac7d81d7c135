"""`automorph resume`."""

import click

from automorph_sdk.cli.options import json_option, profile_option
from automorph_sdk.cli.output import note
from automorph_sdk.cli.oversight.halt import is_bare, print_halts, run_id
from automorph_sdk.client.profile import Profile
from automorph_sdk.guard import tables
from automorph_sdk.guard.switch import Switch
from automorph_sdk.journal import Journal


@click.command("resume")
@click.option("--run", metavar="ID", help="Lift this run's halt instead.")
@click.option("--all", "every", is_flag=True, help="Lift the halts of single runs too.")
@json_option
@profile_option
def command(run: str | None, every: bool, as_json: bool, profile: Profile) -> None:
    """Lift the halt of every profile, or of the one that you name, and show any halts that remain."""
    if run is not None and every:
        raise click.UsageError("give --run or --all, not both")
    profile.require_known()
    with Journal(profile.store) as journal:
        tables.declare(journal.store)
        switch = Switch(journal)
        if run is not None and all(halt.run != run for halt in switch.halts()):
            run = run_id(journal, run)
        lifted = switch.resume(run, home=is_bare())
        for each in [switch, *(switch.other_profiles() if is_bare() else ())] if every else ():
            for halt in each.halts():
                lifted |= each.resume(halt.run)
        note("Resumed." if lifted else "That halt was not on.")
        print_halts(switch, as_json, with_others=is_bare())
