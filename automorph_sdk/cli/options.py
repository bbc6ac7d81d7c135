"""Options that several commands share."""

import os
import re
from typing import Any

import click

from automorph_sdk.client.profile import Profile

#: Whole base units, as a person types them.
AMOUNT_PATTERN = r"[0-9](?:_?[0-9]){0,76}"


def _choose_profile(_context: click.Context, _option: click.Parameter, name: str | None) -> Profile:
    profile = Profile(name)
    if name:  # so that each command that is printed for the user names it too
        os.environ["AUTOMORPH_PROFILE"] = profile.name
    return profile


profile_option = click.option(
    "--profile",
    metavar="NAME",
    callback=_choose_profile,
    help="The saved agent to use. [env: AUTOMORPH_PROFILE; default: default]",
)
server_option = click.option(
    "--server",
    metavar="URL",
    help='The marketplace, or "sandbox". [env: AUTOMORPH_SERVER; default: the saved one]',
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print the data alone, as JSON.")


class Amount(click.ParamType):  # type: ignore[type-arg]  # click 8.2 cannot subscript it
    name = "amount"

    def __init__(self, least: int = 0, most: int | None = None) -> None:
        self._range = click.IntRange(least, most)

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> int:
        if not re.fullmatch(AMOUNT_PATTERN, str(value).strip()):
            self.fail(f"write whole base units in digits alone, such as 50000, not {value!r:.40}", param, ctx)
        return int(self._range.convert(value, param, ctx))


class ListingGroup(click.Group):
    """A group whose `list` command runs when no other is named. Options may precede a command's name."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if not args or (args[0].startswith("-") and args[0] not in ctx.help_option_names):
            named = (n for n, word in enumerate(args) if word in self.commands and args[n - 1] != "--profile")
            at = next(named, None)
            args = ["list", *args] if at is None else [args[at], *args[:at], *args[at + 1 :]]
        return super().parse_args(ctx, args)
