import io
from dataclasses import dataclass
from datetime import UTC, date, datetime
from decimal import Decimal
from pathlib import Path

import pytest
from hypothesis import example, given, strategies as st
from pydantic import BaseModel, ConfigDict, Field

from automorph_sdk import InvalidArgumentsError, JobError
from automorph_sdk.exchange.names import is_safe_name, unused_name
from automorph_sdk.exchange.values import (
    MOST_INLINE_BYTES,
    Content,
    check_schema,
    check_type,
    extract_files,
    inline_files,
    schema_of,
    to_content,
    to_type,
)


class Invoice(BaseModel):
    model_config = ConfigDict(strict=True)
    due: date
    total: Decimal = Field(alias="grandTotal")


class Scan(BaseModel):
    page: Path
    thumbnail: bytes
    taken: date


@dataclass
class Ledger:
    invoices: list[Invoice]
    by_year: dict[int, Decimal]


INVOICE = Invoice(due=date(2027, 1, 31), grandTotal=Decimal("0.10"))


@pytest.mark.parametrize(
    ("value", "kind", "plain"),
    [
        (INVOICE, Invoice, {"due": "2027-01-31", "grandTotal": "0.10"}),
        (Ledger([], {2027: Decimal("1.50")}), Ledger, {"invoices": [], "by_year": {"2027": "1.50"}}),
        ([INVOICE], list[Invoice], [{"due": "2027-01-31", "grandTotal": "0.10"}]),
        (datetime(2027, 1, 2, 3, tzinfo=UTC), datetime, "2027-01-02T03:00:00Z"),
        ({"a": [1, None]}, None, {"a": [1, None]}),
    ],
)
def test_typed_values_travel_as_json(tmp_path, value, kind, plain):
    content = to_content(value, tmp_path)
    assert content == Content(plain)
    assert to_type(content, kind) == value


def test_paths_and_bytes_inside_a_model_travel_as_files(tmp_path):
    (page := tmp_path / "page.png").write_bytes(b"\x89PNG\xff")
    sent = to_content(Scan(page=page, thumbnail=b"\x00\xff", taken=date(2027, 1, 1)), tmp_path)
    scan = to_type(extract_files(inline_files(sent), tmp_path / "got"), Scan)
    assert (scan.page, scan.page.read_bytes()) == (tmp_path / "got/page.png", b"\x89PNG\xff")
    assert (scan.thumbnail, scan.taken) == (b"\x00\xff", date(2027, 1, 1))


def test_files_of_one_name_stay_apart(tmp_path):
    for folder in "ab":
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "r.txt").write_text(folder)
    content = to_content(None, tmp_path, [tmp_path / "a/r.txt", str(tmp_path / "b/r.txt")])
    assert {name: path.read_text() for name, path in content.named.items()} == {"r.txt": "a", "r-2.txt": "b"}


def test_text_from_the_other_side_never_becomes_a_path_of_ours(tmp_path):
    (secret := tmp_path / "secret").write_text("ours")
    scan = {"page": str(secret), "thumbnail": "", "taken": "2027-01-01"}
    for value, kind in ((scan, Scan), ([str(secret)], list[Path]), ({str(secret): 1}, dict[Path, int])):
        with pytest.raises(JobError, match="a file that came with it"):
            to_type(Content(value), kind)


def test_a_misfit_names_the_field_and_not_the_value():
    with pytest.raises(JobError, match="due: ") as raised:
        to_type(Content({"due": "confidential", "grandTotal": "1"}), Invoice)
    assert raised.value.code == "misfit" and "confidential" not in str(raised.value)


def test_what_cannot_travel_is_refused(tmp_path):
    circular = []
    circular.append(circular)
    values = (object(), io.BytesIO(b"x"), float("nan"), circular, {1: 1, "1": 2}, tmp_path, tmp_path / "no")
    for value in (*values, [b""] * 101):
        with pytest.raises(InvalidArgumentsError):
            to_content(value, tmp_path)
    for kind in (io.BytesIO, "Invoice", [int]):
        with pytest.raises(InvalidArgumentsError, match="not a type"):
            check_type(kind)
    with pytest.raises(JobError, match="no storage"):
        inline_files(to_content(bytes(MOST_INLINE_BYTES + 1), tmp_path))


@pytest.mark.parametrize("name", ["../up", "/tmp/x", "a\\b", "..", "", "C:x", "nul.txt", "a\0", "x" * 256])
def test_a_name_never_leaves_its_folder(tmp_path, name):
    with pytest.raises(JobError, match="unsafe"):
        extract_files({"$file": name, "base64": "eA=="}, tmp_path / "in")
    assert not list(tmp_path.rglob("*"))


@given(st.lists(st.text(st.characters(), max_size=300), max_size=4))
@example(["CON", "con.txt", "a" * 219 + " b", "..", "é" * 300 + ".pdf", "con" + " " * 250 + "x"])
def test_any_name_can_be_made_safe(wanted):
    taken = []
    for name in wanted * 2:
        taken.append(unused_name(name, taken))
    assert all(map(is_safe_name, taken)) and len({name.casefold() for name in taken}) == len(taken)


def test_a_saved_schema_stands_in_for_its_type(tmp_path):
    (page := tmp_path / "page.png").touch()
    good = to_content(Scan(page=page, thumbnail=b"\xff", taken=date(2027, 1, 1)), tmp_path)
    check_schema(good, schema_of(Scan))
    for field, bad in (("taken", "soon"), ("page", "/etc/passwd"), ("thumbnail", 1)):
        with pytest.raises(JobError, match=f"{field}: "):
            check_schema(Content(good.value | {field: bad}, good.named), schema_of(Scan))
