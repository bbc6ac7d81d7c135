"""Where a client keeps what it has learnt about its escrows. A record is written once and never replaced."""

import asyncio
import json
import logging
import re
from hashlib import sha256
from pathlib import Path
from typing import Any, Literal, get_args

from automorph_sdk.common.files import create_private_file
from automorph_sdk.errors import StoreError

log = logging.getLogger(__name__)

#: `terms` and `funding` come from signed answers, `escrow` from an unsigned one that passed the checks.
#: `accepted` notes a locktime that the caller judged with a height or a limit of their own.
Kind = Literal["terms", "funding", "escrow", "accepted"]
Record = dict[str, Any]

MOST_IN_MEMORY = 30_000
_VERSION = 1
_PLAIN_ID = re.compile(r"[a-z0-9][a-z0-9-]{0,63}")


def _file_name(request_id: str, kind: Kind) -> str:
    name = request_id.strip().lower()
    if not _PLAIN_ID.fullmatch(name):  # the server chooses ids
        name = "_" + sha256(name.encode(errors="surrogatepass")).hexdigest()
    return f"{name}.{kind}.json"


class EscrowRecords:
    def __init__(self, directory: Path | None) -> None:
        self.directory = directory
        #: Everything where there is no directory; otherwise, what has not reached the disk.
        self._memory: dict[str, Record] = {}

    def read(self, request_id: str, kind: Kind) -> Record:
        """Return the record, or an empty one."""
        name = _file_name(request_id, kind)
        saved = _read_file(self.directory / name) if self.directory else None
        return saved or self._memory.get(name, {})

    async def add(self, request_id: str, kind: Kind, record: Record) -> None:
        """Keep a record unless there is one. A full disk does not stop this process from using it."""
        self._memory.setdefault(_file_name(request_id, kind), {"requestId": request_id, **record})
        if len(self._memory) > MOST_IN_MEMORY:
            del self._memory[next(iter(self._memory))]
        try:
            await self.flush(request_id)
        except StoreError as error:
            log.warning("what a refund of request %r needs is only in memory: %s", request_id, error)

    async def flush(self, request_id: str) -> None:
        """Write the request's records that are still only in memory, or raise."""
        for name in (_file_name(request_id, kind) for kind in get_args(Kind)):
            if self.directory and name in self._memory:
                text = json.dumps({"version": _VERSION, **self._memory[name]}, indent=2) + "\n"
                await asyncio.to_thread(create_private_file, self.directory / name, text.encode())
                self._memory.pop(name, None)


def _read_file(path: Path) -> Record | None:
    hint = "Mend the file or restore a backup. Do not delete it: a refund may depend on it."
    try:
        record = json.loads(path.read_bytes())
    except (FileNotFoundError, NotADirectoryError):
        return None
    except (OSError, RecursionError, ValueError) as error:
        raise StoreError(f"cannot read {path}: {error}", code="damaged_escrow", hint=hint) from error
    version = record.pop("version", None) if isinstance(record, dict) else None
    if version != _VERSION:
        raise StoreError(
            f"cannot use {path}: its version is {version!r}, and this release reads {_VERSION}",
            code="damaged_escrow",
            hint=hint,
        )
    return dict(record)
