import asyncio
import hmac
import re
import ssl
import time
from base64 import b64encode
from contextlib import asynccontextmanager, suppress
from hashlib import sha256

import pytest
import trustme
from aiohttp import web
from aiohttp.test_utils import RawTestServer
from hypothesis import given, strategies as st

from automorph_sdk.errors import InvalidArgumentsError, InvalidBlobError
from automorph_sdk.guard import Guard, Policy
from automorph_sdk.guard.notifications.signatures import sign_notification, target_uri
from automorph_sdk.pubsub import Notification, Notifier, verify_notification
from tests.guard.helpers import ask
from tests.support.waiting import until

URL = "https://hooks.invalid/automorph?team=7"
ALERT = Notification("id", "alert", "2027-01-01T00:00:00Z", None, {"action": "pay"})
COVERED = ("@method", "@target-uri", "content-type", "content-digest")
SECRET = "0123456789abcdef" * 2
POLICY = Policy(monitor="watched", review="pay")


@pytest.fixture
def guard(guards, profile):
    return guards(POLICY, profile.store)


def signed_by_hand(body, created, covered=COVERED):
    """RFC 9421 and RFC 9530, spelt out without the library."""
    digest = f"sha-256=:{b64encode(sha256(body).digest()).decode()}:"
    values = dict(zip(COVERED, ("POST", URL, "application/json", digest), strict=True))
    names = " ".join(f'"{name}"' for name in covered)
    params = (
        f'({names});created={int(created)};keyid="automorph";alg="hmac-sha256";tag="automorph-notification"'
    )
    base = "".join(f'"{name}": {values[name]}\n' for name in covered) + f'"@signature-params": {params}'
    mac = b64encode(hmac.digest(SECRET.encode(), base.encode(), "sha256")).decode()
    return {
        "Content-Type": "application/json",
        "Content-Digest": digest,
        "Signature-Input": f"automorph={params}",
        "Signature": f"automorph=:{mac}:",
    }


def test_the_signature_is_the_one_that_the_rfc_describes():
    headers, body = sign_notification(ALERT, url=URL, secret=SECRET)
    assert headers == signed_by_hand(body, re.search(r"created=(\d+)", headers["Signature-Input"])[1])


@given(st.dictionaries(st.text(), st.text() | st.integers() | st.none()), st.integers(0))
def test_any_data_survives_and_any_changed_byte_is_refused(data, place):
    sent = ALERT._replace(data=data)
    headers, body = sign_notification(sent, url=URL, secret=SECRET)
    assert verify_notification(headers, body, url=URL, secret=SECRET) == sent
    changed = bytearray(body)
    changed[place % len(body)] ^= 1
    with pytest.raises(InvalidBlobError):
        verify_notification(headers, changed, url=URL, secret=SECRET)


@given(st.sampled_from(["Content-Type", "Content-Digest", "Signature", "Signature-Input"]), st.text())
def test_any_changed_header_is_refused(name, value):
    headers, body = sign_notification(ALERT, url=URL, secret=SECRET)
    with pytest.raises(InvalidBlobError):
        verify_notification(headers | {name: value}, body, url=URL, secret=SECRET)


@given(st.text(), st.sampled_from(["https://", "https://hooks.invalid/", "https://hooks.invalid?"]))
def test_any_url_is_signed_or_refused_clearly(rest, start):
    with suppress(InvalidArgumentsError):
        message = sign_notification(ALERT, url=start + rest, secret=SECRET)
        assert verify_notification(*message, url=target_uri(start + rest), secret=SECRET) == ALERT


def test_forged_stale_and_misdirected_messages_are_refused():
    good, body = sign_notification(ALERT, url=URL, secret=SECRET)
    other, now = body.replace(b"pay", b"get"), time.time()
    for headers, sent, options in [
        ({}, body, {}),
        (good, b"", {}),
        (good, body, {"secret": SECRET.upper()}),
        (good, body, {"url": URL.replace("7", "8")}),
        (good | {"Content-Digest": signed_by_hand(other, now)["Content-Digest"]}, other, {}),
        (signed_by_hand(body, now, COVERED[:3]), body, {}),
        (signed_by_hand(body, now - 600), body, {}),
        (signed_by_hand(body, now + 600), body, {}),
    ]:
        with pytest.raises(InvalidBlobError) as refused:
            verify_notification(headers, sent, **{"url": URL, "secret": SECRET} | options)
        assert refused.value.code == "bad_signature"
    newer = body.replace(b'"version": 1', b'"version": 2')
    with pytest.raises(InvalidBlobError, match="format"):
        verify_notification(signed_by_hand(newer, now), newer, url=URL, secret=SECRET)


def test_settings_as_people_type_them():
    headers, body = sign_notification(ALERT, url="https://hooks.invalid/", secret=SECRET)
    lower = {name.lower(): value for name, value in headers.items()}
    assert (
        verify_notification(lower, body, url=" HTTPS://Hooks.invalid:443\n", secret=f"{SECRET}\r\n") == ALERT
    )


@pytest.mark.parametrize(
    ("url", "secret", "cause"),
    [("http://hooks.invalid/", SECRET, "not encrypted"), ("hooks", SECRET, "look like"), (URL, "abc", "32")],
)
def test_unsafe_settings_are_refused(guard, url, secret, cause):
    with pytest.raises(InvalidArgumentsError, match=cause):
        Notifier(guard, url, secret)


@asynccontextmanager
async def notifying(store, url, **options):
    with Guard(store=store) as own:
        notifier = Notifier(own, url, SECRET, **options)
        try:
            yield notifier
        finally:
            await asyncio.to_thread(notifier.close)


def received(receiver):
    return [verify_notification(*request, url=receiver.url, secret=SECRET) for request in receiver.requests]


def alert(guard, run):
    with guard.run(run):
        guard.admit("watched").succeeded()
    guard.journal.flush()


async def test_alerts_and_requests_are_sent_once_by_two_notifiers(store_url, receiver):
    with Guard(POLICY, store_url) as guard:
        alert(guard, "before any notifier")
        async with notifying(store_url, receiver.url), notifying(store_url, receiver.url):
            approval = ask(guard, to="bob", api_key="hunter2")
            for number in range(5):
                alert(guard, str(number))
            await until(lambda: len(receiver.requests) >= 6)
    request, *alerts = received(receiver)
    assert (request.kind, request.data["id"], request.data["status"]) == (
        "approval_requested",
        approval,
        "pending",
    )
    assert request.data["arguments"] == {"to": "bob", "api_key": "[redacted]"}
    assert [(each.kind, each.run) for each in alerts] == [("alert", str(number)) for number in range(5)]


async def test_a_failure_is_reported_and_tried_again_in_order(guard, profile, receiver, caplog):
    receiver.statuses += [503, 307, 204, 422]
    async with notifying(profile.store, receiver.url) as notifier:
        for run in "abc":
            alert(guard, run)
        await until(lambda: len(receiver.requests) == 5)
    assert [each.run for each in received(receiver)] == list("aaabc")
    assert len({each.id for each in received(receiver)}) == 3
    assert notifier.problem is None
    assert re.search("(?s)answered 503.*answered 307.*dropped", caplog.text)
    assert "private-path" not in caplog.text


async def test_what_was_missed_is_sent_by_the_next_notifier(guard, profile, receiver, tmp_path):
    receiver.statuses += [401] * 100
    async with notifying(profile.store, receiver.url) as notifier:
        alert(guard, "refused")
    assert "401" in notifier.problem
    alert(guard, "while none ran")
    receiver.statuses.clear()
    receiver.requests.clear()
    async with notifying(profile.store, receiver.url):
        await until(lambda: len(receiver.requests) == 2)
    guard.journal.restart(tmp_path / "archive", "a test")
    alert(guard, "in a new journal")
    async with notifying(profile.store, receiver.url):
        await until(lambda: len(receiver.requests) == 3)
    assert [each.run for each in received(receiver)] == ["refused", "while none ran", "in a new journal"]


async def test_nothing_is_sent_until_the_certificate_is_trusted(guard, profile, tmp_path):
    authority, context, bodies = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH), []
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")

    async def handle(request):
        bodies.append(await request.read())
        return web.Response()

    server = RawTestServer(handle)
    await server.start_server(ssl=context)
    async with server:
        async with notifying(profile.store, str(server.make_url("/private-path"))) as notifier:
            alert(guard, "a")
        assert "CERTIFICATE_VERIFY_FAILED" in notifier.problem
        assert "private-path" not in notifier.problem
        assert not bodies
        async with notifying(profile.store, str(server.make_url("/private-path")), ssl=tmp_path / "ca.pem"):
            await until(lambda: bodies)
