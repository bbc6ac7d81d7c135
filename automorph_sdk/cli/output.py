"""Printing. Text from other agents is shown as text: it cannot move the cursor or restyle the terminal."""

import json
import re
import shutil
import sys
import textwrap
import time
from collections.abc import Iterable, Sequence
from itertools import zip_longest

import click

# Control characters but for tab and newline, direction overrides, and halves of surrogate pairs.
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_GAP = "  "
_NARROWEST_COLUMN = 36  # an id stays on one line, so that it can be copied


def clean(text: object) -> str:
    return _UNSAFE.sub(lambda match: f"\\u{ord(match[0]):04x}", str(text))


def local_time(seconds: float | None) -> str | None:
    return None if seconds is None else time.strftime("%Y-%m-%d %H:%M:%S %Z", time.localtime(seconds))


def note(text: str) -> None:
    """Tell the person something, on stderr. Among JSON logs, it is one more record."""
    import logging

    from automorph_sdk.common import observer

    if observer.logs_json():
        level = logging.ERROR if text.startswith("error: ") else logging.INFO
        logging.getLogger(f"{observer.SCOPE}.notes").log(level, "%s", text)
    else:
        click.echo(clean(text), err=True)


def print_json(data: object) -> None:
    """Print one JSON value: on one line for a program, indented for a terminal."""
    # `clean` writes JSON escapes, so the value is unchanged.
    text = json.dumps(data, ensure_ascii=False, default=str, indent=2 if sys.stdout.isatty() else None)
    click.echo(clean(text).encode())


def print_table(headers: Sequence[str], rows: Iterable[Sequence[object]], title: str | None = None) -> None:
    """Print aligned columns, wrapped to a terminal's width. Empty `headers` print no header line."""
    table = [[_cell(value) for value in row] for row in ([headers, *rows] if headers else rows)]
    widths = [
        max(len(line) for cell in column for line in cell.split("\n")) for column in zip(*table, strict=True)
    ]
    room = (shutil.get_terminal_size().columns if sys.stdout.isatty() else 240) - len(_GAP) * len(widths)
    for _ in widths:
        widest = widths.index(max(widths))
        widths[widest] = min(widths[widest], max(_NARROWEST_COLUMN, room - sum(widths) + widths[widest]))
    if title:
        click.secho(clean(title), bold=True)
    for index, row in enumerate(table):
        for cells in zip_longest(*map(_wrap, row, widths), fillvalue=""):
            line = _GAP.join(map(str.ljust, cells, widths)).rstrip()
            click.secho(line, bold=(bool(headers) and index == 0) or None)


def _wrap(cell: str, width: int) -> list[str]:
    lines = cell.split("\n")
    return [part for line in lines for part in (textwrap.wrap(line, width) if len(line) > width else [line])]


def _cell(value: object) -> str:
    if isinstance(value, list | tuple) and all(isinstance(item, str) for item in value):
        value = ", ".join(value)
    if value is None:
        return ""
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)
    return clean(text).expandtabs()


def print_answer(data: object, as_json: bool) -> None:
    (print_json if as_json else print_data)(data)


def print_data(data: object) -> None:
    """Print any JSON value for a person: fields in a column, and each list of records as a table."""
    if not isinstance(data, dict):
        click.echo(clean(data if isinstance(data, str) else json.dumps(data, ensure_ascii=False, indent=2)))
        return
    tables = {
        name: value
        for name, value in data.items()
        if value and isinstance(value, list) and all(item and isinstance(item, dict) for item in value)
    }
    print_table((), [(name, value) for name, value in data.items() if name not in tables])
    for name, records in tables.items():
        columns = list({column: None for record in records for column in record})
        click.echo()
        if len(columns) <= 8:
            print_table(columns, [[record.get(column) for column in columns] for record in records], name)
            continue
        for number, record in enumerate(records, 1):  # too wide for one table
            print_table((), [pair for pair in record.items() if pair[1] is not None], f"{name} {number}")
