"""The journal's entries."""

import json
from typing import Any

from automorph_sdk.journal import Entry

_LONGEST_LISTED_DATA = 16_000


def listed(entry: Entry) -> dict[str, Any]:
    """An entry may hold megabytes, so a list gives only the size of large data."""
    if (size := len(json.dumps(entry.data))) > _LONGEST_LISTED_DATA:
        return entry._asdict() | {"data": None, "data_bytes": size}
    return entry._asdict()
