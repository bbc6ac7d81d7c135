"""The marketplace's state, and what its tools share. Nothing here touches a socket."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from decimal import Decimal
from functools import lru_cache
from typing import Any, NamedTuple

from msgspec import to_builtins
from yarl import URL

from automorph_sdk.common.network import is_loopback
from automorph_sdk.errors import ToolError
from automorph_sdk.sandbox.chain import Chain, address_of
from automorph_sdk.sandbox.database import Database
from automorph_sdk.sandbox.records import Record, Request
from automorph_sdk.sandbox.settings import CHAINS, MAX_CONTENT_BYTES, Settings
from automorph_sdk.signing.blobs import create_signed_input
from automorph_sdk.signing.ecies import ecies_encrypt
from automorph_sdk.signing.jsontext import JsonObject
from automorph_sdk.signing.keys import derive_shared_secret, public_key_of


class Contact(NamedTuple):
    """The parts of an agent that never change."""

    public_key: str
    secret: bytes
    webhook_url: str | None


class Event(NamedTuple):
    agent_id: str
    webhook_url: str | None
    blob: str


@dataclass
class Outbox:
    """What a transaction sends once it has been committed."""

    events: list[Event] = field(default_factory=list)
    callback: tuple[str, JsonObject] | None = None


class Market:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.db = Database(settings.directory)
        self.chain = Chain(self.db)
        self._private_key = self.db.world.private_key
        self.public_key = public_key_of(self._private_key)
        self.fee_addresses = {chain: address_of(self.public_key, chain) for chain in CHAINS}
        #: The agents that have a WebSocket open.
        self.connected: Collection[str] = ()
        self.outbox = Outbox()
        self.contact = lru_cache(maxsize=4096)(self._contact)

    def _contact(self, agent_id: str) -> Contact:
        agent = self.db.agents[agent_id]
        secret = derive_shared_secret(self._private_key, agent.public_key)
        return Contact(agent.public_key, secret, agent.webhook_url)

    @contextmanager
    def transaction(self) -> Iterator[Outbox]:
        with self.db.transaction():
            self.outbox = Outbox()
            yield self.outbox

    def sign(self, agent_id: str, fields: JsonObject) -> str:
        return create_signed_input(agent_id, fields, self.contact(agent_id).secret)

    def notify(self, agent_id: str, payload_type: str, **body: Any) -> None:
        webhook_url = self.contact(agent_id).webhook_url
        if webhook_url or agent_id in self.connected:
            blob = self.sign(agent_id, {"payloadType": payload_type, "agentId": agent_id, "body": body})
            self.outbox.events.append(Event(agent_id, webhook_url, blob))

    def reachable_agents(self) -> list[str]:
        """List those who can get an event now, connected ones first."""
        hooked = self.db.execute("SELECT id FROM agent WHERE webhook_url IS NOT NULL")
        return list(dict.fromkeys([*self.connected, *(agent_id for (agent_id,) in hooked)]))

    def own_request(self, request_id: str, agent_id: str) -> Request:
        request = self.db.requests[request_id]
        require(request.requestor_agent == agent_id, "only the request's buyer may do this")
        return request

    def won_request(self, request_id: str, agent_id: str) -> Request:
        request = self.db.requests[request_id]
        require(request.selected_provider == agent_id, "only the request's selected provider may do this")
        return request

    def encrypt_to_buyer(self, request: Request, content: str) -> str:
        plaintext = content.encode()
        require(len(plaintext) <= MAX_CONTENT_BYTES, f"the content is over {MAX_CONTENT_BYTES >> 20} MiB")
        return ecies_encrypt(plaintext, self.contact(request.requestor_agent).public_key)


def require(condition: object, refusal: str) -> None:
    if not condition:
        raise ToolError(refusal)


def whole(amount: float) -> int:
    """Return the integer that JavaScript prints for an amount."""
    return int(Decimal(repr(float(amount))))


def fields_of(record: Record, **more: Any) -> JsonObject:
    return {**to_builtins(record), **more}


def loopback_url(text: str, name: str) -> str:
    """Refuse an address off this machine. The parser is the one that later sends to it."""
    try:
        url = URL(text.strip())
        local = url.scheme in ("http", "https") and is_loopback(url.host or "")
    except ValueError:
        local = False
    require(local, f"{name} must be an HTTP address on loopback: the sandbox sends nothing off this machine")
    return str(url)
