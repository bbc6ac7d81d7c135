import fcntl
import os
import sys

import pytest

from automorph_sdk.common.files import create_private_file, output_file
from automorph_sdk.errors import InvalidArgumentsError
from automorph_sdk.store import Store


def test_on_macos_keys_and_durable_commits_are_flushed_past_the_drives_cache(tmp_path, monkeypatch):
    flushed = []
    monkeypatch.setattr(sys, "platform", "darwin")
    monkeypatch.setattr(fcntl, "F_FULLFSYNC", 51, raising=False)
    monkeypatch.setattr(
        fcntl, "fcntl", lambda file, command: flushed.append((os.fstat(file).st_ino, command))
    )
    create_private_file(tmp_path / "key", b"secret")
    with Store(tmp_path / "state.db") as store:
        store.declare("things", "CREATE TABLE things (name TEXT)")
        with store.transaction(durable=True) as tx:
            assert tx.one("PRAGMA fullfsync") == (1,)
        assert flushed == [
            (path.stat().st_ino, 51) for path in (tmp_path / "key", tmp_path, tmp_path / "state.db-wal")
        ]


@pytest.mark.parametrize(
    ("content", "options", "replaced"),
    [
        (b"", {}, True),
        (b"mine 1", {}, False),
        (b"mine 1", {"own": rb"mine \d"}, True),
        (b"not mine 1", {"own": rb"mine \d"}, False),
        (b"theirs", {"force": True}, True),
    ],
)
def test_output_replaces_only_its_own_kind_even_through_a_link(tmp_path, content, options, replaced):
    (tmp_path / "file").write_bytes(content)
    (tmp_path / "link").symlink_to("file")
    try:
        with output_file(tmp_path / "link", **options) as file:
            file.write(b"new")
    except InvalidArgumentsError as error:
        assert error.code == "file_exists"
    assert (tmp_path / "file").read_bytes() == (b"new" if replaced else content)
