"""`automorph dashboard`."""

import os

import click

from automorph_sdk.cli.options import json_option, profile_option
from automorph_sdk.cli.output import note, print_json
from automorph_sdk.cli.signals import on_stop_signal
from automorph_sdk.client.profile import Profile
from automorph_sdk.errors import InvalidArgumentsError

_SECRET_VARIABLE = "AUTOMORPH_NOTIFY_SECRET"


@click.command("dashboard")
@click.option("--port", type=click.IntRange(0, 65535), default=0, help="[default: any free one]")
@click.option(
    "--notify",
    metavar="URL",
    envvar="AUTOMORPH_NOTIFY_URL",
    help=f"POST alerts and approval requests, signed with {_SECRET_VARIABLE}. [env: AUTOMORPH_NOTIFY_URL]",
)
@json_option
@profile_option
def command(port: int, notify: str | None, as_json: bool, profile: Profile) -> None:
    """Watch jobs, budgets and the journal in a browser, answer approvals, and halt.

    Prints a link that works once. With --json it prints the API's token too.
    """
    import asyncio
    from contextlib import nullcontext

    from automorph_sdk.dashboard import serve_dashboard
    from automorph_sdk.guard import Guard
    from automorph_sdk.pubsub import Notifier

    secret = os.environ.get(_SECRET_VARIABLE, "")
    if notify and not secret:
        raise InvalidArgumentsError(
            f"--notify needs a secret in {_SECRET_VARIABLE}",
            hint="`openssl rand -hex 32` makes one. Give the same to the receiver.",
        )

    async def serve(guard: Guard, notifier: Notifier | None) -> None:
        stop = asyncio.Event()
        on_stop_signal(stop.set)
        async with serve_dashboard(
            guard,
            port=port,
            name=profile.name,
            policy_path=profile.policy_path,
            notifier=notifier,
            on_new_link=lambda link: note(f"A browser has signed in. For another, open {link}"),
        ) as dashboard:
            if as_json:
                print_json({"url": dashboard.url, "link": dashboard.link, "token": dashboard.token})
            else:
                click.echo(f"Open {dashboard.link}")
                note("The link works once. Ctrl-C stops the dashboard.")
            await stop.wait()

    # The guard is given no policy, so that a broken one cannot keep a person from the halt.
    with (
        Guard(store=profile.store) as guard,
        Notifier(guard, notify, secret) if notify else nullcontext() as notifier,
    ):
        asyncio.run(serve(guard, notifier))
