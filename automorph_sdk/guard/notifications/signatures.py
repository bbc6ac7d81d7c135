"""A guard's notifications as HTTP messages, signed by RFC 9421."""

import json
from collections.abc import Mapping
from datetime import timedelta
from types import SimpleNamespace

from http_message_signatures import (
    HTTPMessageSignaturesException,
    HTTPMessageSigner,
    HTTPMessageVerifier,
    HTTPSignatureComponentResolver,
    MappingKeyResolver,
)
from http_message_signatures.algorithms import HMAC_SHA256
from yarl import URL

from automorph_sdk.errors import InvalidArgumentsError, InvalidBlobError
from automorph_sdk.guard.notifications.messages import Notification as Notification
from automorph_sdk.signing.blobs import MAX_AGE

SHORTEST_SECRET = 32

_VERSION = 1
_KEY_ID = "automorph"
_TAG = "automorph-notification"
_COVERED = ("@method", "@target-uri", "content-type", "content-digest")


class _Verifier(HTTPMessageVerifier):
    max_clock_skew = timedelta(seconds=60)


def sign_notification(notification: Notification, *, url: str, secret: str) -> tuple[dict[str, str], bytes]:
    """Return the headers and the body to POST to `url`."""
    body = json.dumps({"version": _VERSION, **notification._asdict()}).encode()
    message = _message(url, {"Content-Type": "application/json"})
    HTTPMessageSigner(signature_algorithm=HMAC_SHA256, key_resolver=_keys(secret)).sign(
        message, key_id=_KEY_ID, label="automorph", tag=_TAG, covered_component_ids=_COVERED, body=body
    )
    return message.headers, body


def verify_notification(
    headers: Mapping[str, str], body: bytes, *, url: str, secret: str, max_age: float = MAX_AGE
) -> Notification:
    """Return the notification that was POSTed to `url`, or raise `InvalidBlobError`.

    `url` is the address that the sender was given, and `body` the bytes as they came.
    """
    if not isinstance(body, bytes | bytearray):
        raise InvalidArgumentsError(f"the body must be the bytes as they came, not a {type(body).__name__}")
    verifier = _Verifier(signature_algorithm=HMAC_SHA256, key_resolver=_keys(secret))
    try:
        verifier.verify(
            _message(url, headers),
            max_age=timedelta(seconds=max_age),
            expect_tag=_TAG,
            require_components=_COVERED,
            body=bytes(body),
        )
    except HTTPMessageSignaturesException as error:
        raise InvalidBlobError(
            f"the notification cannot be trusted: {str(error)[:200] or 'its signature does not match'}",
            code="bad_signature",
            hint="Do not act on it. If it is ours, check the secret, the URL and both clocks.",
        ) from error
    try:
        fields = json.loads(body)
        if fields["version"] != _VERSION:
            raise ValueError
        return Notification._make(fields[name] for name in Notification._fields)
    except (ValueError, KeyError, TypeError) as error:
        raise InvalidBlobError(
            f"the notification is not in format {_VERSION}", code="newer_format", hint="Upgrade the SDK."
        ) from error


def target_uri(url: str) -> str:
    """Spell `url` as it goes on the wire, so that both ends sign the same text."""
    try:
        parts = URL(url.strip())
        if not parts.host:
            raise ValueError
        uri = f"{parts.scheme}://{parts.host_port_subcomponent}{parts.raw_path_qs}"
        HTTPSignatureComponentResolver(SimpleNamespace(method="POST", url=uri, headers={}))  # type: ignore[no-untyped-call]
    except (ValueError, HTTPMessageSignaturesException) as error:
        raise InvalidArgumentsError("the URL for notifications must look like https://host/path") from error
    return uri


def secret_bytes(secret: str) -> bytes:
    if not isinstance(secret, str) or len(secret.strip()) < SHORTEST_SECRET:
        raise InvalidArgumentsError(
            f"the secret for notifications must be text of at least {SHORTEST_SECRET} characters",
            hint="`openssl rand -hex 32` makes one. Give it to the receiver, and to the sender in "
            "AUTOMORPH_NOTIFY_SECRET. A chat or pager needs none: give its Apprise URL, such as slack://.",
        )
    return secret.strip().encode(errors="surrogateescape")


def _keys(secret: str) -> MappingKeyResolver:
    key = {_KEY_ID: secret_bytes(secret)}
    return MappingKeyResolver(private_keys=key, public_keys=key)


def _message(url: str, headers: Mapping[str, str]) -> SimpleNamespace:
    return SimpleNamespace(method="POST", url=target_uri(url), headers=headers)
