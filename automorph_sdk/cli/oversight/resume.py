"""`automorph resume`."""

import click

from automorph_sdk.cli.options import json_option, profile_option
from automorph_sdk.cli.output import note
from automorph_sdk.cli.oversight.halt import print_halts, run_id
from automorph_sdk.client.profile import Profile
from automorph_sdk.guard.switch import Switch
from automorph_sdk.journal import Journal


@click.command("resume")
@click.option("--run", metavar="ID", help="Lift this run's halt instead.")
@click.option("--all", "every", is_flag=True, help="Lift the halts of single runs too.")
@json_option
@profile_option
def command(run: str | None, every: bool, as_json: bool, profile: Profile) -> None:
    """Lift the halt, and show any that remain."""
    if run is not None and every:
        raise click.UsageError("give --run or --all, not both")
    with Journal(profile.store) as journal:
        switch, run = Switch(journal), run and run_id(journal, run)
        lifted = [switch.resume(each) for each in ([halt.run for halt in switch.halts()] if every else [run])]
        note("Resumed." if any(lifted) else "That halt was not on.")
        print_halts(switch, as_json)
