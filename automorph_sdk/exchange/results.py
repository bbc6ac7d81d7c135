"""Opening results and samples as a buyer, and encoding a result as a seller."""

import re
from base64 import b64decode, b64encode
from collections.abc import Mapping
from typing import Any, Literal, Protocol, TypedDict

from automorph_sdk.errors import InvalidArgumentsError, InvalidBlobError, JobError
from automorph_sdk.signing.ecies import ecies_decrypt
from automorph_sdk.signing.jsontext import dump_json, parse_json
from automorph_sdk.tools.result import ToolResult

_URL = re.compile(r"[A-Za-z][A-Za-z0-9+.-]*://[^\s\x00-\x1f\x7f-\x9f\ud800-\udfff]+")


class HasPrivateKey(Protocol):
    @property
    def private_key(self) -> str: ...


class EncodedResult(TypedDict):
    resultType: Literal["json", "url"]
    results: str


def encode_result(value: object, *, url: bool = False) -> EncodedResult:
    """Return the arguments with which `create_result` delivers `value`: any JSON value, or a URL."""
    if not url:
        return {"resultType": "json", "results": b64encode(dump_json(value)).decode()}
    if not isinstance(value, str) or not _URL.fullmatch(value.strip()):
        raise InvalidArgumentsError("with url=True, the result must be a URL such as https://example.com/a")
    return {"resultType": "url", "results": b64encode(value.strip().encode()).decode()}


def open_result(source: object, key: str | HasPrivateKey) -> Any:
    """Return the JSON value or the URL in a `result-available` event or a `get_result` answer.

    `key` is the buyer's identity or private key. Anyone can deliver a result, so judge the content.
    """
    result = _fields(source)
    if (status := result.get("status")) in ("error", "stuck"):
        raise JobError(
            f"the result's status is {status}: {result.get('errorMessage') or 'no reason was given'}",
            code="result_failed",
            hint="Wait for another result, or take the refund once it matures.",
        )
    plaintext = _decrypt(result, "results", "result", key)
    kind = result.get("resultType")  # events may leave it out
    try:
        text = b64decode(b"".join(plaintext.split()), validate=True).decode("utf-8-sig").strip()
        value = text if kind != "json" and _URL.fullmatch(text) else parse_json(text)
    except ValueError as error:
        raise _malformed(f"the result is not base64 of JSON or of a URL: {error}") from error
    if kind == "url" and not (isinstance(value, str) and _URL.fullmatch(value)):
        raise _malformed("the result is marked as a URL, but holds none")
    return value


def open_sample(source: object, key: str | HasPrivateKey) -> str:
    """Return the text in a `get_sample` answer, or in one of the samples that `get_samples` lists."""
    try:
        return _decrypt(_fields(source), "data", "sample", key).decode()
    except UnicodeDecodeError as error:
        raise _malformed("the sample is not UTF-8 text") from error


def _fields(source: object) -> Mapping[str, Any]:
    if isinstance(source, ToolResult):
        source = source.data
    elif hasattr(source, "model_dump"):
        source = source.model_dump()
    if not isinstance(source, Mapping):
        raise InvalidArgumentsError(f"expected an event or an answer, not a {type(source).__name__}")
    fields = source.get("body") if "payloadType" in source else source
    return fields if isinstance(fields, Mapping) else {}


def _decrypt(fields: Mapping[str, Any], name: str, what: str, key: str | HasPrivateKey) -> bytes:
    if not fields.get(name):
        raise JobError(
            f"the {what} has no content",
            code=f"no_{what}",
            hint=f"It may not be ready yet. Read it again with `get_{what}`.",
        )
    return ecies_decrypt(fields[name], getattr(key, "private_key", key))  # type: ignore[arg-type]


def _malformed(message: str) -> InvalidBlobError:
    return InvalidBlobError(
        message, code="malformed", hint="`ecies_decrypt` gives the bytes as the seller sent them."
    )
