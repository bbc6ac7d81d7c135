"""`automorph config`."""

import click

from automorph_sdk.cli.options import json_option, profile_option
from automorph_sdk.cli.output import print_answer
from automorph_sdk.client.profile import Profile
from automorph_sdk.client.saved.settings import SECRET_SETTINGS, SETTINGS


@click.command("config", epilog="\n\n".join(f"{name}: {about}" for name, about in SETTINGS.items()))
@click.argument("name", required=False)
@click.argument("value", required=False, type=str.strip)
@click.option("--unset", is_flag=True, help="Remove the setting.")
@json_option
@profile_option
def command(name: str | None, value: str | None, unset: bool, as_json: bool, profile: Profile) -> None:
    """Show the profile's settings, or set one. The variable AUTOMORPH_<NAME> overrides a saved value."""
    if unset and (name is None or value is not None):
        raise click.UsageError("--unset takes a name, and no value")
    profile.require_known()
    changes = unset or value is not None
    if name and changes:
        profile.settings.set(name, value or None)
    shown = {each: profile.settings.get(each) for each in ([name] if name else SETTINGS)}
    if changes or not name:
        shown |= {each: "[hidden]" for each in SECRET_SETTINGS if shown.get(each)}
    print_answer(shown, as_json)
