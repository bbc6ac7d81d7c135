"""File storage under unguessable links. The name in a read link is the SHA-256 of that in the write link."""

import re
from hashlib import sha256
from pathlib import Path
from uuid import uuid4

from aiohttp import web

from automorph_sdk.common.files import make_private_folder, private
from automorph_sdk.errors import StoreError
from automorph_sdk.sandbox.settings import MAX_FILE_BYTES

PREFIX = "/api/files/"

_NAME = re.compile(r"[0-9a-f]{64}")


async def serve_file(folder: Path, request: web.Request) -> web.StreamResponse:
    if not _NAME.fullmatch(name := request.path.removeprefix(PREFIX)):
        raise web.HTTPNotFound
    if request.method in ("GET", "HEAD"):
        return web.FileResponse(folder / name)
    path = folder / sha256(name.encode()).hexdigest()
    if request.method == "DELETE":
        path.unlink(missing_ok=True)
        return web.Response(status=204)
    if request.method != "PUT":
        raise web.HTTPMethodNotAllowed(request.method, ["GET", "HEAD", "PUT", "DELETE"])
    try:
        await _store(request, path)
    except ConnectionError:
        raise web.HTTPBadRequest from None
    except (OSError, StoreError) as error:
        raise web.HTTPInsufficientStorage(text=f"The sandbox cannot store the file: {error}") from None
    return web.Response()


async def _store(request: web.Request, path: Path) -> None:
    _check_size(request.content_length or 0)
    make_private_folder(path.parent)
    draft = path.with_name(f".{uuid4().hex}.tmp")
    try:
        with open(draft, "xb", opener=private) as file:  # noqa: ASYNC230 (quicker than a thread per chunk)
            async for chunk in request.content.iter_any():
                _check_size(file.tell() + len(chunk))
                file.write(chunk)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def _check_size(size: int) -> None:
    if size > MAX_FILE_BYTES:
        raise web.HTTPRequestEntityTooLarge(MAX_FILE_BYTES, size)
