"""`automorph listen`."""

import asyncio
import json
from contextlib import suppress
from functools import partial
from time import localtime, strftime

import click

from automorph_sdk.cli.connect import open_client
from automorph_sdk.cli.options import json_option, profile_option, server_option
from automorph_sdk.cli.output import clean, note
from automorph_sdk.client.async_client import AutomorphClient
from automorph_sdk.client.profile import Profile
from automorph_sdk.errors import AutomorphError
from automorph_sdk.pubsub.event import EVENT_TYPES, Event, Gap

_LONGEST_VALUE = 200


@click.command("listen")
@click.option(
    "--type",
    "types",
    multiple=True,
    type=click.Choice(EVENT_TYPES, case_sensitive=False),
    metavar="TYPE",
    help=f"Show only this type; repeat for more. One of {', '.join(EVENT_TYPES)}.",
)
@click.option("--count", type=click.IntRange(min=1), metavar="N", help="Exit after N events.")
@json_option
@profile_option
@server_option
def command(
    types: tuple[str, ...], count: int | None, as_json: bool, profile: Profile, server: str | None
) -> None:
    """Show this agent's events as they arrive, until Ctrl-C. With --json, one JSON object a line."""

    async def listen() -> None:
        shown = 0
        async with (
            open_client(profile, server) as client,
            client.events(
                on_status=partial(_note_status, client.agent_id),
                on_error=lambda error: note(f"warning: {error}"),
                on_gap=_note_gap,
            ) as events,
        ):
            async for event in events:
                if types and event.type not in types:
                    continue
                line = json.dumps(event, ensure_ascii=False) if as_json else await _describe(client, event)
                click.echo(clean(line).encode())
                if (shown := shown + 1) == count:
                    return

    with suppress(KeyboardInterrupt):
        asyncio.run(listen())


def _note_status(agent_id: str, status: str) -> None:
    if status == "connected":
        note(f"Listening as {agent_id}.")


def _note_gap(gap: Gap) -> None:
    note(f"Events may have been missed since {_clock(gap.start)}; {gap.recovered} were caught up.")


def _clock(seconds: float) -> str:
    return strftime("%H:%M:%S", localtime(seconds))


async def _describe(client: AutomorphClient, event: Event) -> str:
    details = event.body or {"body": event.get("body") or None}
    if event.type == "request-for-bid" and event.request_id and "description" not in details:
        with suppress(AutomorphError):  # the event alone is still worth showing
            request = await client.call_tool("get_request", {"request_id": event.request_id}, timeout=5)
            details = details | {name: request.data.get(name) for name in ("description", "maxBudget")}
    words = [_clock(event["ts"] / 1000), event.type, *["(caught up)"] * event.caught_up]
    words += [f"{name}={_brief(value)}" for name, value in details.items() if value not in (None, "", [])]
    return "  ".join(words).replace("\n", "\\n")  # so that no text can pass for a further event


def _brief(value: object) -> str:
    text = json.dumps(value, ensure_ascii=False)
    if isinstance(value, str) and value.replace("-", "").isalnum():
        text = value
    return text if len(text) <= _LONGEST_VALUE else f"{text[:_LONGEST_VALUE]}..."
