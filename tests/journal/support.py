import io
import json
import subprocess
import sys
import textwrap
from hashlib import sha256


def fill(journal, count, run=None):
    for number in range(1, count + 1):
        journal.append("note", {"amount": number}, run)
    return journal


def export_lines(journal):
    file = io.BytesIO()
    journal.export(file)
    return file.getvalue().splitlines()


def as_file(lines):
    return io.BytesIO(b"".join(line + b"\n" for line in lines))


def rehash(lines):
    """Number and link entries afresh, as a forger would, following the documented format."""
    forged, prev = [], "0" * 64
    for position, line in enumerate(lines, 1):
        entry = json.loads(line) | {"position": position, "prev": prev}
        del entry["hash"]
        hashed = json.dumps(entry, separators=(",", ":"))[:-1]
        prev = sha256(hashed.encode()).hexdigest()
        forged.append(f'{hashed},"hash":"{prev}"}}'.encode())
    return forged


def run_python(code, *arguments):
    command = [sys.executable, "-c", textwrap.dedent(code), *map(str, arguments)]
    result = subprocess.run(command, capture_output=True, text=True, timeout=150)
    assert result.returncode == 0, result.stderr
    return result
