"""Reads a batch's tasks from a CSV file, as spreadsheets save one, or from JSON lines."""

import csv
import json
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from automorph_sdk.errors import InvalidArgumentsError
from automorph_sdk.jobs.buyer.batches import MOST_TASKS

MOST_BYTES = 256 * 1024 * 1024
#: A cell or value takes some twenty times its size in memory, and a line or a list is read whole.
_LONGEST_LINE, _MOST_COMMAS = 1024 * 1024, 20 * MOST_TASKS
#: A title and notes may stand above the header.
_MOST_ROWS_ABOVE = 50
#: Other columns are the user's own notes.
_COLUMNS = ("task", "budget", "skill", "tags", "provider", "file", "key")
_PLURALS = {"tasks": "task", "tag": "tags", "files": "file"}
_TOTAL = re.compile(r"(?:grand |sub-?)?(?:totals?|sum):?", re.IGNORECASE)
#: The start and end of a table that was copied from a chat or a README.
_FENCE = re.compile(r"```\w*")
_LINE = re.compile(r"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+")
_WORD = re.compile(r"\S")
_PLAIN_AMOUNT = re.compile(r"(\d+|\d{1,3}(?:[ _'’\u00a0\u202f]\d{3})+)(?:[.,]0{1,2})?", re.ASCII)
_GROUPED_AMOUNT = re.compile(r"([1-9]\d{0,2}(?:,\d{3})+)(?:\.0{1,2})?", re.ASCII)

#: A line's number, and that task's options.
Row = tuple[int, dict[str, Any]]


class _Fault(Exception):
    """What is wrong, and on which line."""


def read_batch(path: Path) -> list[Row]:
    """Return the tasks. A file that a task names is found from the batch's folder."""
    try:
        with path.open("rb") as file:
            if len(data := file.read(MOST_BYTES + 1)) > MOST_BYTES:
                raise _Fault(f"it is larger than {MOST_BYTES >> 20} MiB")
        text = data.decode("utf-8-sig")
        reader = _read_json if re.match(r"\s*[{\[]", text) else _read_csv
        if not (rows := list(islice(reader(text), MOST_TASKS + 1))):
            raise _Fault("it has no tasks")
        if len(rows) > MOST_TASKS:
            raise _Fault(f"a batch has at most {MOST_TASKS:,} tasks")
    except OSError as error:
        raise InvalidArgumentsError(f"cannot read {path}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        hint = 'Save it as "CSV UTF-8". Nothing was hired.'
        raise InvalidArgumentsError(f"{path} is not UTF-8 text, at byte {error.start}", hint=hint) from error
    except _Fault as error:
        raise InvalidArgumentsError(f"{path}: {error}", hint="Nothing was hired.") from error
    for _, options in rows:
        if isinstance(files := options.pop("file", options.get("files")), str | list):
            options["files"] = [
                str(path.parent / str(name)) for name in ([files] if isinstance(files, str) else files)
            ]
    return rows


def _read_json(text: str) -> Iterator[Row]:
    """Take values one after another, however they are laid out. A list stands for its items."""
    if text.count(",") > _MOST_COMMAS:
        raise _Fault("it holds too many values; split it")
    decoder, end, line = json.JSONDecoder(), 0, 1
    while start := _WORD.search(text, end):
        line += text.count("\n", end, start.start())
        try:
            value, end = decoder.raw_decode(text, start.start())
        except (ValueError, RecursionError) as error:
            raise _Fault(f"line {line} is not JSON: {getattr(error, 'msg', 'it is too large')}") from error
        for item in value if isinstance(value, list) else [value]:
            if not isinstance(item, dict | str):
                raise _Fault(f"line {line} must be an object with a task")
            options = {"task": item} if isinstance(item, str) else item
            if isinstance(budget := options.get("budget"), str | float):
                options["budget"] = _amount(str(budget), line, commas_group=False)
            yield line, {name: given for name, given in options.items() if given is not None}
        line += text.count("\n", start.start(), end)


def _lines(text: str) -> Iterator[str]:
    """`io.StringIO` would copy the text, at four bytes a character."""
    for number, line in enumerate(_LINE.finditer(text), 1):
        if line.end() - line.start() > _LONGEST_LINE:
            raise _Fault(f"line {number} has more than {_LONGEST_LINE:,} characters")
        yield line[0]


def _column(cell: str) -> str:
    name = cell.strip().strip('"').casefold()
    return _PLURALS.get(name, name)


def _find_header(text: str) -> tuple[int, str, list[str]]:
    """Return the header's line, its delimiter and its columns."""
    for number, line in zip(range(1, _MOST_ROWS_ABOVE), _lines(text), strict=False):
        for delimiter in ",;\t|":
            if "task" in (names := [_column(cell) for cell in line.split(delimiter)]):
                if len(names) == 1:  # Nothing separates, so a comma is part of a task.
                    return number, "\0", names
                return (
                    number,
                    delimiter,
                    [_column(cell) for cell in next(csv.reader([line], delimiter=delimiter))],
                )
    raise _Fault('there is no header with a column called "task"')


def _read_csv(text: str) -> Iterator[Row]:
    header_line, delimiter, names = _find_header(text)
    if repeated := [name for name in _COLUMNS if names.count(name) > 1]:
        raise _Fault(f"two columns are called {repeated[0]}")
    lines = islice(_lines(text), header_line, None)
    reader, line = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True), header_line + 1
    try:
        for cells in reader:
            cells = [cell.strip().replace("\r\n", "\n") for cell in cells]
            if any(cells[len(names) :]):
                raise _Fault(
                    f"line {line} has more cells than the header; quote a task that holds {delimiter!r}"
                )
            # A sheet that was pasted together repeats its header.
            if any(cells) and [_column(cell) for cell in cells] != names and not _FENCE.fullmatch(cells[0]):
                yield line, _options(dict(zip(names, cells, strict=False)), line, delimiter)
            line = header_line + reader.line_num + 1
    except csv.Error as error:
        raise _Fault(f"line {line} is not CSV: {error}") from error


def _options(cells: dict[str, str], line: int, delimiter: str) -> dict[str, Any]:
    options: dict[str, Any] = {name: cells[name] for name in _COLUMNS if cells.get(name)}
    if "task" not in options:
        raise _Fault(f"line {line} has no task")
    if _TOTAL.fullmatch(options["task"]):
        raise _Fault(f"line {line} is a row of totals, and would be hired for; delete it")
    if "budget" in options:
        options["budget"] = _amount(options["budget"], line, commas_group=delimiter == ",")
    if "tags" in options:
        options["tags"] = [tag.strip() for tag in re.split("[,;]", options["tags"]) if tag.strip()]
    return options


def _amount(text: str, line: int, commas_group: bool) -> int:
    """Where commas do not separate the cells, 5,000 may be five, as 5.000 may be anywhere."""
    found = _PLAIN_AMOUNT.fullmatch(text) or (_GROUPED_AMOUNT.fullmatch(text) if commas_group else None)
    if not found or len(text) > 100:
        raise _Fault(
            f"line {line} has the budget {text!r:.40}; write whole base units in digits, such as 50000"
        )
    return int(re.sub(r"\D", "", found[1]))
