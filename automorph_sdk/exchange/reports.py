"""Reading what a seller, or anyone else, has put in a result: progress, a failure, or the work. No I/O."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

import msgspec

from automorph_sdk.errors import InvalidBlobError
from automorph_sdk.exchange.bundles import Manifest
from automorph_sdk.exchange.messages import Binding, is_sealed, read_as, sealed_failure, unseal
from automorph_sdk.exchange.results import FAILED, read_result
from automorph_sdk.signing.jsontext import JsonObject
from automorph_sdk.signing.signer import Signer

IN_PROGRESS = ("pending", "running")
ReportKind = Literal["progress", "failure", "result"]


class Body(msgspec.Struct, frozen=True):
    #: Progress, or the reason for a failure.
    text: str = ""
    #: A result is either this, with any files inside it, or a bundle in the buyer's storage.
    value: Any = None
    manifest: Manifest | None = None


@dataclass(frozen=True)
class Report:
    kind: ReportKind
    body: Body
    #: The public key that signed it for this job. Whose key that is, the caller must find out.
    author: str | None = None


def read_report(result: Mapping[str, Any], binding: Binding, signer: Signer) -> Report | None:
    """Return what a result says, or None if it says nothing yet. A signature that does not hold raises."""
    if (status := result.get("status")) in FAILED:
        reason = str(result.get("errorMessage") or "")
        sealed = sealed_failure(reason)
        return _verified("failure", sealed, binding, signer) if sealed else Report("failure", Body(reason))
    if status in IN_PROGRESS:
        value = read_result(result, signer) if result.get("results") else None
        return _verified("progress", value, binding, signer) if is_sealed(value, "progress") else None
    value = read_result(result, signer)
    return (
        _verified("result", value, binding, signer)
        if is_sealed(value)
        else Report("result", Body(value=value))
    )


def _verified(kind: ReportKind, message: JsonObject, binding: Binding, signer: Signer) -> Report:
    opened = unseal(message, signer)
    if (author := binding.author(kind, opened.body, opened.stamp)) is None:
        raise InvalidBlobError(f"the {kind}'s signature is not for this job", code="bad_signature")
    return Report(kind, read_as(opened.body, Body), author)
