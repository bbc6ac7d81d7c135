"""Options that several commands share."""

import click

from automorph_sdk.client.profile import Profile

profile_option = click.option(
    "--profile",
    metavar="NAME",
    callback=lambda _context, _option, name: Profile(name),
    help="The saved agent to use. [env: AUTOMORPH_PROFILE; default: default]",
)
server_option = click.option(
    "--server",
    metavar="URL",
    help='The marketplace, or "sandbox". [env: AUTOMORPH_SERVER; default: the saved one]',
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print the data alone, as JSON.")
