"""`automorph call`."""

import asyncio

import click

from automorph_sdk.cli.connect import open_client
from automorph_sdk.cli.marketplace.arguments import read_arguments
from automorph_sdk.cli.marketplace.tools import complete_tool
from automorph_sdk.cli.options import json_option, profile_option, server_option
from automorph_sdk.cli.output import note, print_data, print_json
from automorph_sdk.client.calls import raw_tool
from automorph_sdk.client.profile import Profile
from automorph_sdk.tools import TOOLS, find_tool
from automorph_sdk.tools.result import ToolResult
from automorph_sdk.tools.validation import check_arguments


def _complete_argument(context: click.Context, _: click.Parameter, typed: str) -> list[str]:
    tool = TOOLS.get(context.params.get("name") or "")
    return [f"{name}=" for name in (tool.arguments["properties"] if tool else ()) if name.startswith(typed)]


@click.command("call")
@click.argument("name", metavar="TOOL", shell_complete=complete_tool)
@click.argument(
    "words", metavar="[JSON | @FILE | - | KEY=VALUE]...", nargs=-1, shell_complete=_complete_argument
)
@json_option
@profile_option
@server_option
@click.option("--timeout", type=float, default=30, show_default=True, help="Seconds to wait for the answer.")
@click.option("--raw", is_flag=True, help="Allow a tool, or arguments, that the schema does not know.")
@click.option("--signed", is_flag=True, help="With --raw: sign the call, and require a signed answer.")
@click.option("--no-cover-nested", is_flag=True, help="Leave nested values out of the MAC.")
def command(
    name: str,
    words: tuple[str, ...],
    as_json: bool,
    profile: Profile,
    server: str | None,
    timeout: float,
    raw: bool,
    signed: bool,
    no_cover_nested: bool,
) -> None:
    """Call one tool, signing the call and verifying the answer.

    \b
    automorph call create_request description="Build a scraper" type=auction \\
        max_budget.amount=50000 max_budget.chain=bitcoin
    automorph call get_request '{"request_id": "..."}' --json
    """
    tool = raw_tool(name, signed_input=signed, signed_output=signed) if raw else find_tool(name)
    arguments = read_arguments(words, tool.arguments)
    # A mistake should not first start a sandbox and register an agent.
    check_arguments(
        tool, {key: value for key, value in arguments.items() if value is not None}, allow_unknown=raw
    )

    async def call() -> ToolResult:
        async with open_client(profile, server, timeout=timeout, cover_nested=not no_cover_nested) as client:
            if raw:
                return await client.call_raw(name, arguments, signed_input=signed, signed_output=signed)
            return await client.call_tool(name, arguments)

    try:
        result = asyncio.run(call())
    except KeyboardInterrupt:
        if tool.writes:
            note(f"\nIf {name} was sent, it may have taken effect. Read its state before sending it again.")
        raise
    if as_json:
        print_json(result.data)
        return
    print_data(result.data)
    note(_trust_line(result))


def _trust_line(result: ToolResult) -> str:
    if result.verified is None:
        return "Not verified: the marketplace does not sign this answer for you."
    uncovered = list(
        dict.fromkeys(path.partition("[")[0].partition(".")[0] for path in result.unauthenticated)
    )
    return "Verified" + (f", except for the values in: {', '.join(uncovered)}." if uncovered else ".")
