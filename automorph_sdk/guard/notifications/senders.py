"""Sending one notification: signed, to a program's webhook, or through Apprise, to people."""

import urllib.request
from http.client import HTTPException
from importlib.util import find_spec
from os import PathLike
from ssl import SSLContext
from typing import Any
from urllib.parse import urlsplit

from automorph_sdk.common.client_options import ClientOptions
from automorph_sdk.common.network import check_url
from automorph_sdk.errors import ConnectionFailedError, InvalidArgumentsError
from automorph_sdk.guard.notifications.messages import Notification, for_people
from automorph_sdk.guard.recorder import warn

TIMEOUT_SECONDS = 10
#: The receiver will never take this one message. Any other refusal may be mended, so we try again.
_HOPELESS = (413, 422)

Ssl = SSLContext | str | PathLike[str] | None


class WebhookSender:
    def __init__(self, url: str, secret: str | None, ssl: Ssl, proxy: str | None) -> None:
        from automorph_sdk.guard.notifications.signatures import secret_bytes, target_uri

        check_url(url, ("https", "http"))
        self._secret = secret or ""
        secret_bytes(self._secret)
        self.url = target_uri(url)
        #: The rest of a webhook's URL is often a password, so it is neither logged nor stored.
        self.name = urlsplit(self.url).netloc
        options = ClientOptions(ssl=ssl, proxy=proxy)
        through = options.proxy_for(self.url)
        # With only these handlers, no redirect is followed, and every status is an answer.
        self._opener = urllib.request.OpenerDirector()
        self._opener.add_handler(urllib.request.HTTPHandler())
        self._opener.add_handler(urllib.request.HTTPSHandler(context=options.ssl_context()))
        if through:
            self._opener.add_handler(urllib.request.ProxyHandler({"http": through, "https": through}))

    def send(self, notification: Notification) -> None:
        from automorph_sdk.guard.notifications.signatures import sign_notification

        headers, body = sign_notification(notification, url=self.url, secret=self._secret)
        try:
            request = urllib.request.Request(self.url, body, headers)
            with self._opener.open(request, timeout=TIMEOUT_SECONDS) as response:
                status = response.status
        except (OSError, HTTPException) as error:
            # Some of the library's messages quote the URL.
            raise ConnectionFailedError(
                f"no answer ({getattr(error, 'reason', type(error).__name__)})"
            ) from error
        if status in _HOPELESS:
            warn(f"{self.name} answered {status}, so notification {notification.id} is dropped")
        elif not 200 <= status < 300:
            raise ConnectionFailedError(f"it answered {status}", status=status)


class AppriseSender:
    def __init__(self, url: str, store: str) -> None:
        if find_spec("apprise") is None:
            raise InvalidArgumentsError(
                "notifications to a chat, a pager or email need Apprise",
                code="missing_extra",
                hint='Install the extra: pip install ".[notify]"',
            )
        self.url, self._store = url, store
        self.name = f"{url.partition('://')[0]}://"
        self._apprise: Any = None

    def load(self) -> Any:
        """Return the service. Loading Apprise takes most of a second."""
        import apprise

        if self._apprise is None:
            service = apprise.Apprise(asset=apprise.AppriseAsset(app_id="Automorph", async_mode=False))
            if not service.add(self.url):
                raise InvalidArgumentsError(
                    f"Apprise cannot use the {self.name} URL for notifications",
                    hint="Write it as Apprise's documentation does, such as slack://TOKEN_A/TOKEN_B/TOKEN_C.",
                )
            self._apprise = service
        return self._apprise

    def send(self, notification: Notification) -> None:
        import apprise

        title, body = for_people(notification, self._store)
        level = apprise.NotifyType.FAILURE if notification.kind == "halt" else apprise.NotifyType.WARNING
        if not self.load().notify(body, title, level, body_format=apprise.NotifyFormat.TEXT):
            raise ConnectionFailedError("the service did not take it; the logger `apprise` says why")


Sender = WebhookSender | AppriseSender


def sender_for(url: str, secret: str | None, store: str, ssl: Ssl = None, proxy: str | None = None) -> Sender:
    scheme, is_url, _ = url.partition("://")
    if is_url and scheme.lower() not in ("http", "https"):
        return AppriseSender(url, store)
    return WebhookSender(url, secret, ssl, proxy)
