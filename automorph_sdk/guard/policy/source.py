"""Reads a policy file and parses its TOML, within limits."""

import os
import re
from typing import Any, Self

from automorph_sdk.errors import InvalidArgumentsError

MAX_FILE_BYTES = 1 << 20
# tomllib's time and memory grow with the square of a dotted key's length.
_ENDLESS_KEY = r"""(?:\.[ \t]*+(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*+){100}"""


class WrittenFloat(float):
    """A number with a decimal point, which remembers its digits, so that an amount can be exact."""

    text: str

    def __new__(cls, text: str) -> Self:
        number = super().__new__(cls, text)
        number.text = text
        return number


def read_policy_file(path: str | os.PathLike[str]) -> bytes:
    try:
        # A pipe or a device tells no size.
        with open(path, "rb", buffering=1 << 14) as file:  # noqa: PTH123 (quicker)
            content = file.read(1 << 14)  # Asking for the limit would allocate it, at every write.
            if len(content) == 1 << 14:
                content += file.read(MAX_FILE_BYTES)
    except OSError as error:
        raise bad_policy(f"cannot read {path}: {error.strerror}") from error
    if len(content) > MAX_FILE_BYTES:
        raise bad_policy(f"{path} is over the limit of {MAX_FILE_BYTES:,} bytes")
    return content


def parse_toml(text: str, source: str) -> dict[str, Any]:
    import tomllib

    if re.search(_ENDLESS_KEY, text):
        raise bad_policy(f"{source} has a dotted name of more than 100 parts")
    try:
        return tomllib.loads(text, parse_float=WrittenFloat)
    except (ValueError, RecursionError) as error:
        place = re.search(r"at line (\d+)", str(error))
        # The repr of the line shows invisible characters.
        line = text.split("\n")[int(place[1]) - 1] if place else ""
        raise bad_policy(f"{source} is not valid TOML: {error}{line and f': {line!r:.100}'}") from error


def bad_policy(
    message: str, hint: str = "Correct the policy; `automorph policy init --print` shows a sound one."
) -> InvalidArgumentsError:
    return InvalidArgumentsError(message, code="bad_policy", hint=hint)
