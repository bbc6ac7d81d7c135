"""`automorph tools`."""

import click

from automorph_sdk.cli.options import json_option
from automorph_sdk.cli.output import print_json, print_table
from automorph_sdk.tools import TOOL_SCHEMAS, TOOLS, find_tool


def complete_tool(_context: click.Context, _parameter: click.Parameter, typed: str) -> list[str]:
    return [name for name in TOOLS if name.startswith(typed)]


@click.command("tools")
@click.argument("name", metavar="[TOOL]", required=False, shell_complete=complete_tool)
@json_option
def command(name: str | None, as_json: bool) -> None:
    """List the marketplace's tools, or describe one. No server is needed."""
    tool = find_tool(name) if name else None
    if as_json:
        print_json(tool.schema if tool else list(TOOL_SCHEMAS.values()))
    elif tool:
        click.echo(f"{tool.name} ({tool.summary})\n{tool.description}\n")
        print_table(("argument", "type", "required", "meaning"), tool.argument_rows)
        click.echo(f"\nAnswer: {', '.join(tool.answer['properties'])}")
    else:
        rows = [(each.name, each.summary.partition(";")[0], each.description) for each in TOOLS.values()]
        print_table(("tool", "effect", "purpose"), rows)
