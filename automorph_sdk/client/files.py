"""Files that hold keys or other things that must not be lost."""

import os
from pathlib import Path

from automorph_sdk.errors import StoreError
from automorph_sdk.journal.files import make_private_folder, sync_folder


def create_private_file(path: Path, data: bytes) -> bool:
    """Write `path` whole, durably and with mode 0600. Return False, changing nothing, if it exists."""
    from tempfile import NamedTemporaryFile

    try:
        make_private_folder(path.parent)
        with NamedTemporaryFile(dir=path.parent, prefix=".new-") as draft:
            draft.write(data)
            draft.flush()
            os.fsync(draft.fileno())
            try:
                os.link(draft.name, path)  # unlike a rename, a link never replaces
            except FileExistsError:
                return False
        sync_folder(path.parent)
    except OSError as error:
        raise StoreError(f"cannot write {path}: {error.strerror}") from error
    return True
