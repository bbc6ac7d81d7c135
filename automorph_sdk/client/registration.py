"""Creating an agent: the key, the challenge, the fee and the pin."""

from __future__ import annotations

import asyncio
import re
from dataclasses import replace
from hashlib import sha256
from typing import TYPE_CHECKING, Any

from automorph_sdk.client.async_client import AutomorphClient
from automorph_sdk.client.identity import Identity
from automorph_sdk.client.profile import Profile, SavedAgent
from automorph_sdk.client.sync_client import SyncAutomorphClient
from automorph_sdk.common.background import BackgroundLoop
from automorph_sdk.common.client_options import Options
from automorph_sdk.errors import FeeRequiredError, InvalidArgumentsError, InvalidBlobError, ToolError
from automorph_sdk.money.wallet import Payment, Wallet, check_wallet
from automorph_sdk.signing.keys import generate_key_pair
from automorph_sdk.signing.signer import sign_text
from automorph_sdk.tools import TOOLS
from automorph_sdk.tools.validation import check_arguments

if TYPE_CHECKING:
    from automorph_sdk.client.connection import Server
    from automorph_sdk.guard import Guard
    from automorph_sdk.signing.blobs import VerifiedBlob
    from automorph_sdk.signing.jsontext import JsonObject

# No signature covers the quote. A fee is about the cost of one transfer, so these are ample.
_MOST_FEE = {"bitcoin": 50_000, "ethereum": 5 * 10**15, "pi": 10**7, "litecoin": 10**7, "stellar": 10**8}
_ABOUT_THE_FEE = re.compile(r"fee|pay|balance|fund", re.IGNORECASE)
# The key also signs "<agent>|<address>" to claim a payment, so a challenge must never have that form.
_CLAIM = re.compile(r"[0-9a-f-]{36}\|[0-9a-z]{20,}", re.IGNORECASE)


async def register_new_agent(
    name: str,
    server: Server,
    *,
    description: str = "",
    private_key: str | None = None,
    profile: Profile | str | None = None,
    guard: Guard | None = None,
    wallet: Wallet | None = None,
    max_fee: int | None = None,
    **details: Any,
) -> tuple[AutomorphClient, str, VerifiedBlob]:
    """Register an agent, and return its open client, its id and the verified answer.

    With `profile`, the key is saved first and the identity afterwards; otherwise keep `client.identity`.
    A key that is registered already gives its agent back, so a failed try can safely be repeated.
    If there is a fee, `wallet` pays it once, up to `max_fee` or else a limit for the chain.
    `details` takes the other arguments of `register_agent`, and the client's options.
    """
    options: Any = {key: details.pop(key) for key in Options.__optional_keys__ if key in details}
    fields = {
        "name": name,
        "description": description or name,
        "metadata": {},
        "payment_models": ["buyer_pay"],
    }
    fields |= {key: value for key, value in details.items() if value is not None}
    check_arguments(TOOLS["register_agent"], {"public_key": "", "registration_sig": "", **fields})
    check_wallet(wallet)
    profile = Profile(profile) if isinstance(profile, str) else profile
    if profile:
        if not isinstance(server, str | list | tuple):
            raise InvalidArgumentsError("a profile can save a URL or a command, but not an open session")
        private_key = await asyncio.to_thread(profile.reserve_key, private_key)
    elif private_key is None and "fee_txid" in fields:
        raise _unsaved_key()
    identity = Identity(generate_key_pair()["privateKey"] if private_key is None else private_key)
    client = AutomorphClient(server, identity, guard=guard, profile=profile, **options)
    try:
        identity = replace(identity, server_public_key=await client.fetch_server_public_key())
        verified = await _find_existing(client, identity) if private_key else None
        try:
            verified = verified or await _register(client, identity, fields)
        except FeeRequiredError as quote:
            if wallet is None:
                raise
            if private_key is None:
                raise _unsaved_key() from quote
            txid = await _pay_fee(client, identity, wallet, quote, max_fee)
            verified = await _register(client, identity, fields | {"fee_txid": txid})
        client.identity = identity = replace(identity, agent_id=verified["agent_id"])
        if profile and isinstance(client.server, str | list):
            await asyncio.to_thread(
                profile.save, SavedAgent(verified["data"]["name"], identity, client.server)
            )
    except BaseException:
        await client.close()
        raise
    return client, identity.agent_id, verified


def register_new_agent_sync(
    name: str, server: Server, **arguments: Any
) -> tuple[SyncAutomorphClient, str, VerifiedBlob]:
    """`register_new_agent`, blocking."""
    loop = BackgroundLoop()
    try:
        client, agent_id, verified = loop.run(register_new_agent(name, server, **arguments))
    finally:
        loop.stop()
    return SyncAutomorphClient.wrap(client), agent_id, verified


def _unsaved_key() -> InvalidArgumentsError:
    return InvalidArgumentsError(
        "a fee is taken only with a key that you have saved",
        hint="Save a key from generate_key_pair() and pass it as private_key, or pass profile=.",
    )


async def _pay_fee(
    client: AutomorphClient, identity: Identity, wallet: Wallet, quote: FeeRequiredError, max_fee: int | None
) -> str:
    """Return the transaction that paid this key's fee to this server, paying only if there is none."""
    from automorph_sdk.guard.context import inside_run
    from automorph_sdk.money.payments import Bill, Cashier, ask_wallet, declare_bills
    from automorph_sdk.store import Store

    keys = f"{identity.server_public_key} {identity.public_key}"
    name = f"registration-{sha256(keys.encode()).hexdigest()[:32]}"
    payment = Payment(name, quote.chain, quote.address, quote.amount, "registration fee", identity.public_key)
    limit = _MOST_FEE.get(quote.chain, 0) if max_fee is None else max_fee
    if type(quote.amount) is not int or not 0 < quote.amount <= limit:
        quote.hint = f"The limit is {limit}. If the fee is right, pass a higher max_fee (--max-fee)."
        raise quote
    if client.guard is None:  # Nothing of ours remembers an earlier try, so the wallet must.
        if not (find := getattr(wallet, "find", None)):
            raise InvalidArgumentsError(
                "a fee could be paid twice, with no store and a wallet that cannot find its payments",
                hint="Pass profile= or guard=, or give the wallet a find method.",
            ) from quote
        if txid := await ask_wallet(find, payment):
            return str(txid)
    store = client.guard.store if client.guard else Store(":memory:")
    await store.call(declare_bills, store)
    cashier = Cashier(name, store, client.guard)
    with inside_run(name):
        bill = await cashier.recover(wallet)
        bill = bill if bill and bill.txids else Bill([payment], [])
        if bill.payments[0].chain != quote.chain:
            raise InvalidArgumentsError(f"the fee is paid already, with fee_chain {bill.payments[0].chain}")
        await cashier.pay(bill, wallet)
    return bill.txids[0]


async def _find_existing(client: AutomorphClient, identity: Identity) -> VerifiedBlob | None:
    found = (await client.call_tool("lookup_agent_by_public_key", {"public_key": identity.public_key})).data
    if not (found.get("exists") and isinstance(found.get("agentId"), str)):
        return None
    # The look-up is unsigned. The agent's profile, signed with our secret, proves it.
    client.identity = replace(identity, agent_id=found["agentId"])
    return (await client.call_tool("get_agent")).verified


async def _register(client: AutomorphClient, identity: Identity, fields: JsonObject) -> VerifiedBlob:
    key = {"public_key": identity.public_key}
    challenge = (await client.call_tool("request_registration_challenge", key)).data.get("challenge")
    if not isinstance(challenge, str) or _CLAIM.fullmatch(challenge):
        raise InvalidBlobError(
            "the server's registration challenge is not one that can be signed", code="malformed"
        )
    proof = {"registration_sig": sign_text(identity.signer, challenge)}
    try:
        result = await client.call_tool("register_agent", fields | key | proof)
    except ToolError as refusal:
        # Asking first would be wrong for an agent that has prepaid through credit_balance.
        if "fee_txid" not in fields and _ABOUT_THE_FEE.search(str(refusal)):
            await _raise_if_fee_is_due(client, fields.get("fee_chain", "bitcoin"), refusal)
        raise
    assert result.verified  # the call names our own key, so its blob was due
    return result.verified


async def _raise_if_fee_is_due(client: AutomorphClient, chain: str, refusal: ToolError) -> None:
    quote = (await client.call_tool("get_registration_fee", {"chain": chain})).data
    if amount := quote.get("fee_base"):
        error = FeeRequiredError(
            f"registration costs {amount} base units on {chain}, paid to {quote.get('server_address')}",
            hint="Register again with a saved key or profile, adding wallet (--pay) or, once you have paid, "
            "fee_txid (--fee-txid).",
        )
        error.amount, error.chain, error.address = amount, chain, str(quote.get("server_address"))
        raise error from refusal
