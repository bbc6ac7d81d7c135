"""`python -m automorph_sdk.sandbox --stdio`: the sandbox as an MCP server on standard input and output."""

import asyncio
from pathlib import Path

import click

from automorph_sdk.common.sandbox_launcher import sandbox_directory
from automorph_sdk.errors import AutomorphError
from automorph_sdk.sandbox.settings import Settings
from automorph_sdk.sandbox.stdio import serve_stdio


@click.command(help="Serve the sandbox over stdio. For HTTP and events, run `automorph sandbox`.")
@click.option("--stdio", is_flag=True, required=True, expose_value=False, help="The transport.")
@click.option("--directory", type=Path, help="Where the state is kept. [default: the home's sandbox]")
@click.option("--registration-fee", type=click.IntRange(0, 10**15), default=0, help="In base units.")
def main(directory: Path | None, registration_fee: int) -> None:
    settings = Settings((directory or sandbox_directory()).expanduser(), registration_fee=registration_fee)
    try:
        asyncio.run(serve_stdio(settings))
    except AutomorphError as error:
        raise click.ClickException(f"{error}. {error.hint}") from error


if __name__ == "__main__":
    main()
