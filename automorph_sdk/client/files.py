"""Files that hold keys or other things that must not be lost."""

import os
from pathlib import Path

from automorph_sdk.errors import StoreError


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
        if os.name == "posix":
            folder = os.open(path.parent, os.O_RDONLY)
            try:
                os.fsync(folder)
            finally:
                os.close(folder)
    except OSError as error:
        raise StoreError(f"cannot write {path}: {error.strerror}") from error
    return True


def make_private_folder(folder: Path) -> None:
    """Create `folder` and its missing parents, each with mode 0700."""
    try:
        for missing in [parent for parent in (folder, *folder.parents) if not parent.is_dir()][::-1]:
            missing.mkdir(0o700, exist_ok=True)
    except OSError as error:
        raise StoreError(f"cannot create {folder}: {error.strerror}") from error
