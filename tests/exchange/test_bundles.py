import io
import subprocess
import tempfile
import tracemalloc
from pathlib import Path

import msgspec
import pytest
from hypothesis import given, settings, strategies as st

from automorph_sdk import JobError
from automorph_sdk.exchange.bundles import parts_of, read_bundle, write_bundle
from automorph_sdk.exchange.values import to_content
from tests.support.programs import require


def bundle(value, folder):
    manifest = write_bundle(to_content(value, folder), encrypted := io.BytesIO())
    return manifest, encrypted.getvalue()


@settings(max_examples=30)
@given(st.lists(st.sampled_from([0, 1, 65_535, 65_536, 2**20, 2**20 + 1]), max_size=4))
def test_what_is_written_is_read(sizes):
    files = [bytes([number]) * size for number, size in enumerate(sizes)]
    with tempfile.TemporaryDirectory() as folder:
        manifest, encrypted = bundle(files, Path(folder))
        content = read_bundle(io.BytesIO(encrypted), manifest, Path(folder, "out"))
        assert [path.read_bytes() for path in content.files] == files
        assert len(encrypted) <= manifest.most_encrypted_bytes
        assert parts_of(content) == manifest.parts


def test_the_age_program_opens_a_bundle(tmp_path):
    manifest, encrypted = bundle(b"\xff" * 70_000, tmp_path)
    (key := tmp_path / "key").write_text(manifest.identity)
    opened = subprocess.run(
        [require("age"), "-d", "-i", key], input=encrypted, capture_output=True, check=True
    )
    assert opened.stdout == b'{"$file":"data.bin","bytes":true}' + b"\xff" * 70_000


def test_a_changed_cut_or_swapped_bundle_is_an_error(tmp_path):
    manifest, good = bundle(b"a" * 200_000, tmp_path)
    flipped = good[:100_000] + bytes([good[100_000] ^ 1]) + good[100_001:]
    at_a_chunk = good[: -((200_000 + manifest.value.size) % 65_536 + 16)]
    cases = [(manifest, bad) for bad in (flipped, good[:-1], at_a_chunk, good + b"x", b"", good[:50])]
    # The sender knows the key, and so can make a sound age file with other content.
    for size in (199_999, 200_000, 200_001):
        other, swapped = bundle(b"a" * (size - 1) + (b"b" if size == 200_000 else b"a"), tmp_path)
        cases += [(manifest, swapped), (msgspec.structs.replace(manifest, identity=other.identity), swapped)]
    for number, (claimed, encrypted) in enumerate(cases):
        with pytest.raises(JobError, match="changed, cut or swapped"):
            read_bundle(io.BytesIO(encrypted), claimed, tmp_path / str(number))


def test_no_file_is_held_in_memory(tmp_path):
    with (large := tmp_path / "large").open("wb") as file:
        file.truncate(32 * 2**20)
    tracemalloc.start()
    try:
        with (tmp_path / "bundle").open("w+b") as file:
            manifest = write_bundle(to_content(large, tmp_path), file)
            file.seek(0)
            read_bundle(file, manifest, tmp_path / "out")
        assert tracemalloc.get_traced_memory()[1] < 8 * 2**20
    finally:
        tracemalloc.stop()
