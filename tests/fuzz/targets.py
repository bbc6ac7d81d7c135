"""One fuzz target for each parser: a function of bytes, from which only our own errors may come.

Where a MAC, hash or signature would stop an input at the door, the target makes it afresh.
"""

import asyncio
import io
import json
import os
from base64 import b64decode, b64encode
from contextlib import suppress
from functools import cache
from hashlib import sha256
from pathlib import Path
from time import time

from automorph_sdk import AutomorphError, ptlc
from automorph_sdk.cli.marketplace.arguments import read_arguments
from automorph_sdk.client import AutomorphClient, Identity
from automorph_sdk.client.calls import sign, validate
from automorph_sdk.client.guarding import check_call
from automorph_sdk.client.profile import Profile
from automorph_sdk.client.transport.sse import SseParser
from automorph_sdk.guard import Guard, Policy
from automorph_sdk.integrations.proxy.messages import HostMessage, read_messages
from automorph_sdk.journal import Journal, runproof, verify_export, verify_runproof
from automorph_sdk.journal.entries import GENESIS, HASH_SUFFIX
from automorph_sdk.journal.keys import SigningKey
from automorph_sdk.journal.statements import Checkpoint
from automorph_sdk.ptlc import taproot
from automorph_sdk.ptlc.address import parse_address, script_to_address
from automorph_sdk.pubsub import WebhookConfig, open_result, open_sample, webhook_handler
from automorph_sdk.pubsub.event import verify_event
from automorph_sdk.pubsub.repeats import Repeats
from automorph_sdk.pubsub.wire import read_frame
from automorph_sdk.serving.lines import LineSplitter, id_in
from automorph_sdk.signing.blobs import MAX_AGE, read_blob, sign_blob, verify_blob
from automorph_sdk.signing.canonical import uncovered_paths
from automorph_sdk.signing.ecies import ecies_encrypt
from automorph_sdk.signing.jsontext import dump_json, parse_json
from automorph_sdk.signing.keys import derive_shared_secret, public_key_of
from automorph_sdk.tools import TOOLS, value_at
from tests.client.calls import arguments_for, example

ME = Identity("11" * 32, "me", public_key_of("22" * 32))
SECRET = derive_shared_secret(ME.private_key, ME.server_public_key)
KEY = taproot.x_only(ME.public_key)
WALLET = ptlc.payout_address(ME.public_key, "regtest")
LEAF = taproot.refund_leaf(245, KEY)
OUTPUT = taproot.two_leaf_output(taproot.key_leaf(KEY), LEAF)
ESCROW = {
    "requestId": "r",
    "chain": "bitcoin",
    "funding_txid": "ab" * 32,
    "funding_vout": 0,
    "amount": 100_000,
    "escrow_address": script_to_address(OUTPUT.script, "regtest"),
    "refund_locktime": 245,
    "leaf_b": LEAF.hex(),
    "control_block_b": OUTPUT.control_blocks[1].hex(),
}
EVENT = {
    "payloadType": "result-available",
    "body": {"resultId": "a", "status": "complete", "results": "e30="},
}
JOURNAL_KEY = SigningKey(b"k" * 32)
STARTER = (Path(runproof.__file__).parents[1] / "guard/policy/starter.toml").read_text()

#: Each target by name, with its seeds, all of which it must accept.
TARGETS = {}


def target(*seeds):
    def add(function):
        texts = (seed if isinstance(seed, bytes | str) else json.dumps(seed) for seed in seeds)
        TARGETS[function.__name__] = function, [s.encode() if isinstance(s, str) else s for s in texts]
        return function

    return add


def object_in(value):
    return value if isinstance(value, dict) else {}


def signed(fields):
    return sign_blob({"agent_id": ME.agent_id, "ts": int(time() * 1000), **object_in(fields)}, SECRET)


def scratch_file(name, data):
    path = Path(os.environ["AUTOMORPH_HOME"], name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data)
    return path


@target(
    {"a": [{"a": 1.5, "b": 2}, 1e21, 10**18, None], "__proto__": {"ts": True}, "é😀": "\ud800", "10": 1e-7},
    sign_blob({"agent_id": "me", "ts": 1, "a": {"a": -0.0}}, SECRET),
)
def blobs(data):
    with suppress(AutomorphError):
        verify_blob(data, ME.agent_id, SECRET, max_age=MAX_AGE)
    blob = signed(read_blob(data))
    try:
        uncovered_paths(verify_blob(blob, ME.agent_id, SECRET)["data"])
    except AutomorphError as error:
        assert error.code != "forged", "what we sign must verify"
    text = dump_json(parse_json(data))
    assert parse_json(dump_json(parse_json(text))) == parse_json(text)


@target(
    b'\xef\xbb\xbf: hi\r\nid: 1\nretry: 50\nevent: message\rdata: {"a":\ndata:1}\r\n\r\nevent: x\ndata\n\n'
)
def sse(data):
    def read(size):
        parser = SseParser()
        events = [parser.feed(data[start : start + size]) for start in range(0, len(data), size)]
        return [event for some in events for event in some], parser.last_id, parser.retry

    assert read(len(data) + 1) == read(1) == read(7), "how a stream is cut up must not matter"


def response(head, body=""):
    return f"HTTP/1.1 {head}\r\nConnection: close\r\nDate: Fri, 01 Jan 2027 00:00:00 GMT\r\n\r\n{body}\0"


def rpc(number, result):
    return json.dumps({"jsonrpc": "2.0", "id": number, "result": result})


STREAM = "200 OK\r\nContent-Type: text/event-stream"


@target(
    response("200 OK", rpc(1, {"supportedVersions": ["2026-07-28"]}))
    + response("429 Slow\r\nRetry-After: 0")
    + response("307 Moved\r\nLocation: /mcp")
    + response("200 OK\r\nContent-Type: application/json", rpc(3, {"tools": [], "nextCursor": "a"}))
    + response("200 OK", rpc(4, {"tools": [{}], "resultType": "complete"})),
    response("400 Bad", '{"id":1,"error":{"code":-32022,"message":"no","data":{"supported":["2025-06-18"]}}}')
    + response("200 OK\r\nMcp-Session-Id: abc", rpc(2, {"protocolVersion": "2025-06-18"}))
    + response("202 Accepted")
    + response(STREAM, "id: 1\nretry: 0\ndata:\n\n")
    + response(STREAM, f"data: {rpc(3, {'tools': []})}\n\n"),
)
def http(data):
    """NUL-separated HTTP responses, served in turn on a loopback socket."""
    responses = iter(data.split(b"\0"))

    class Server(asyncio.Protocol):
        def connection_made(self, transport):
            self.transport = transport

        def data_received(self, _):
            self.transport.write(next(responses, b""))
            self.transport.close()

    async def call():
        async with await asyncio.get_running_loop().create_server(Server, "127.0.0.1", 0) as server:
            url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
            async with AutomorphClient(url, retries=1, timeout=5) as client:
                await client.list_tools()
                client._connection.transport().clock_offset()

    asyncio.run(call())


def sample(schema):
    if "properties" in schema:
        return {name: sample(field) for name, field in schema["properties"].items()}
    if "items" in schema:
        return [sample(schema["items"])]
    kind = schema.get("type", "string")
    return example({**schema, "type": kind[0] if isinstance(kind, list) else kind}, "")


def honest_answer(tool, arguments=None):
    """An answer that passes, to the call that `answers` makes or one with these `arguments`."""
    fields = sample(tool.answer)
    if tool.escrow:
        fields |= ESCROW | {"escrowAddress": ESCROW["escrow_address"], "refundLocktime": 245}
    fields |= {name: value_at(call_to(tool) | (arguments or {}), path) for name, path in tool.echoes.items()}
    fields |= {"status": tool.statuses[0]} if tool.statuses else {}
    fields |= {tool.server_key_field: ME.server_public_key} if tool.server_key_field else {}
    fields |= {tool.creates: "me"} if tool.creates else {}
    return {"tool": tool.name, "fields": fields, "reply": {"content": [{"type": "text", "text": "{}"}]}}


@cache
def call_to(tool):
    arguments = arguments_for(tool.name, ME.agent_id)
    return arguments | {name: ME.public_key for name in arguments if name == "public_key"}


@cache
def plain_guard():
    return Guard(None, store=":memory:")


@target(*map(honest_answer, TOOLS.values()))
def answers(data):
    """A tool's answer through the whole pipeline: verifier, guard, escrow book and generated model."""
    case = read_blob(data)
    tool = TOOLS.get(str(case.get("tool")), TOOLS["get_about"])

    async def reply(label, *_, **__):
        # Other tools are asked on the way, for the network or a fee.
        asked = TOOLS.get(label, tool)
        given = case if asked is tool else honest_answer(asked, call_to(tool))
        fields = object_in(given.get("fields"))
        answer = fields | ({"signed_blob": signed(fields)} if asked.signed_output else {})
        return {"structuredContent": answer, **object_in(given.get("reply"))}

    async def call():
        client = AutomorphClient(["never-started"], ME, guard=plain_guard())
        client._connection.request = reply
        client._secret = SECRET
        try:
            await getattr(client, tool.name)(**call_to(tool))
        finally:
            await client.close()

    asyncio.run(call())


@target(
    {"type": "event", "fields": EVENT},
    {"type": "event", "fields": EVENT | {"body": {"resultType": "url", "results": "YTovL2I=", "data": "hi"}}},
)
def events(data):
    """A frame or a webhook's body, as it is and with its `fields` signed, and then the result in it."""
    config = WebhookConfig(
        agent_id=ME.agent_id,
        agent_private_key=ME.private_key,
        server_public_key=ME.server_public_key,
        on_payload=lambda event: event.request_id,
        on_error=lambda error: None,
    )
    handle = webhook_handler(config)
    assert handle(data) == 401
    blob = signed(read_frame(data).get("fields"))
    assert handle(json.dumps({"data": blob})) in (200, 401)
    event = verify_event(blob, ME.agent_id, SECRET, MAX_AGE, None)
    assert Repeats().is_new_live(event, blob)
    for name in ("results", "data"):
        if isinstance(text := event.body.get(name), str):
            event.body[name] = ecies_encrypt(text.encode("utf-8", "surrogatepass"), ME.public_key)
    with suppress(AutomorphError):
        open_sample(event, ME)
    open_result(event, ME)


@target(LEAF, taproot.refund_leaf(2**32 - 1, KEY), taproot.refund_leaf(1, KEY))
def scripts(leaf):
    """A leaf that an escrow really commits to."""
    with suppress(AutomorphError):
        taproot.committed_script(LEAF, leaf)
    with suppress(AutomorphError):
        assert parse_address(script_to_address(leaf, "mainnet")).script == leaf
    locktime, _ = taproot.parse_refund_leaf(leaf)
    output = taproot.two_leaf_output(b"\x51", leaf)
    answer = ESCROW | {
        "escrow_address": script_to_address(output.script, "regtest"),
        "refund_locktime": locktime,
        "leaf_b": leaf.hex(),
        "control_block_b": output.control_blocks[1].hex(),
    }
    assert ptlc.build_refund_tx(answer, ME.private_key, WALLET).matures


@target(
    WALLET, f"BITCOIN:{WALLET.upper()}?amount=1", script_to_address(b"\xa9\x14" + KEY[:20] + b"\x87", "main")
)
def addresses(data):
    text = data.decode(errors="surrogateescape")
    address = parse_address(text)
    assert script_to_address(address.script, address.network).lower() in text.lower()


@target(ESCROW | {"to": WALLET, "network": "regtest", "fee_rate": 2.5, "fee": None, "height": 101})
def escrows(data):
    case = read_blob(data)
    escrow, fees = (
        ptlc.EscrowInfo.from_answer(case),
        {"fee_rate": case.get("fee_rate"), "fee": case.get("fee")},
    )
    with suppress(AutomorphError):
        ptlc.check_locktime(escrow.refundLocktime, case.get("network"), height=case.get("height"))
    refund = ptlc.build_refund_tx(escrow, ME.private_key, case.get("to"), case.get("network"), **fees)
    assert refund.amount + refund.fee == escrow.amount
    assert ptlc.finalize_refund_psbt(refund.psbt, escrow, ME.public_key, case["to"]) == refund


REFUND = ptlc.build_refund_tx(ESCROW, ME.private_key, WALLET)


@target(REFUND.psbt, b64decode(REFUND.psbt))
def psbts(data):
    assert ptlc.finalize_refund_psbt(data, ESCROW, ME.public_key, WALLET).txid == REFUND.txid


def sample_lines():
    journal, file = Journal(":memory:"), io.BytesIO()
    journal.append("note", {"a": [1]}, "run")
    journal.rotate_key()
    journal.export(file)
    journal.store.close()
    return file.getvalue()


@target(sample_lines())
def exports(data):
    """A file as it is, and with its lines linked and signed afresh."""
    lines, prev = [], GENESIS
    for position, line in enumerate(data.splitlines()[:-1], 1):
        hashed = b'{"position":%d,"prev":"%b",%b' % (
            position,
            prev,
            line[line.find(b'"kind"') : -HASH_SUFFIX],
        )
        prev = sha256(hashed).hexdigest().encode()
        lines.append(b'%b,"hash":"%b"}' % (hashed, prev))
    lines.append(Checkpoint.sign(len(lines), prev, JOURNAL_KEY).to_json().encode())
    verify_export(io.BytesIO(b"\n".join(lines)), JOURNAL_KEY.public)
    assert not verify_export(io.BytesIO(data), JOURNAL_KEY.public), "this key signed no input"
    verify_export(io.BytesIO(data), checkpoint=io.BytesIO(data))


@target(runproof.build_runproof(sample_lines().splitlines()[:1], JOURNAL_KEY))
def runproofs(data):
    """A proof as it is, and hashed and signed afresh as far as its shape allows."""
    verify_runproof(io.BytesIO(data), JOURNAL_KEY.public)
    proof, hashes = read_blob(data), []
    with suppress(Exception):
        for event in proof["trace"]:
            event["prev_hash"] = hashes[-1] if hashes else None
            event["payload_hash"] = runproof.hash_value(event["payload"])
            names = ("seq", "type", "timestamp", "prev_hash", "payload_hash")
            hashes.append(runproof.hash_entry(*map(event.get, names)))
            event.update(entry_hash=hashes[-1], event_id=runproof.event_id(hashes[-1]))
        digest = runproof.hash_proof(proof, root := runproof.merkle_root(hashes))
        proof["commitments"].update(event_root=root, proof_hash=digest)
        proof["commitments"]["signature"]["value"] = b64encode(JOURNAL_KEY.sign(digest)).decode()
    verify_runproof(proof, JOURNAL_KEY.public)


CONDITION = {
    "argument": "a.b",
    "equals": [1, "x"],
    "not_equals": 2.5,
    "above": 0,
    "below": 9,
    "matches": "[a-c]*",
}


@target(
    STARTER,
    'rule = [{kind="business_hours", timezone="UTC", start=09:00:00, end="17:30", days=["mon"]},\n'
    '{when={argument="a", matches="[a-c]*", above=1.5}, then="block"}, {kind="risk", at_least=7}]',
    {
        "allow": "p*",
        "version": 2,
        "approval_timeout": 5,
        "redact": ["a.*"],
        "budget": [{"unit": "bitcoin", "per_call": 5, "per_day": 9, "total": 99}],
        "rule": [
            {"when": CONDITION, "then": "review", "name": "n", "actions": ["pay"]},
            {"kind": "recipients", "domains": ["example.com"], "agents": "x", "fields": ["to"]},
            {"kind": "max_spend", "amount": 1, "unit": "bitcoin"},
            {"kind": "no_deletes"},
        ],
    },
)
def policies(data):
    """A policy in TOML or as fields. One that loads must also judge calls, and survive being published."""
    is_json = data.startswith(b"{")
    policy = Policy.from_dict(parse_json(data)) if is_json else Policy.load(scratch_file("policy.toml", data))
    with Guard(policy, store=":memory:") as guard:
        guard.publish(policy)
        assert guard.policy.digest == policy.digest
        guard.check("pay", {"a": {"b": 1}, "to": "x@example.com"}, spend=(3, "bitcoin"))
        guard.budgets.status()


@target(
    "create_request\0description=a=b\0type=auction\0max_budget.amount=5e4\0max_budget.chain=pi\0tags=a, b",
    'create_bid\0{"request_id": "r", "message": "é"}\0amount=900',
    *(f"{tool.name}\0{json.dumps(call_to(tool))}" for tool in TOOLS.values()),
)
def arguments(data):
    """NUL-separated words of a command line, up to the signed call."""
    name, *words = os.fsdecode(data).split("\0")
    if words and words[0].lstrip().startswith(("@", "-")):
        return  # these would read a file, or stdin
    tool = TOOLS.get(name, TOOLS["create_request"])
    checked = validate(tool, read_arguments(words, tool.arguments), ME.agent_id, raw=name not in TOOLS)
    check_call(plain_guard(), tool, checked)
    if tool.signed_input:
        verify_blob(sign(tool, checked, ME, SECRET, cover=True).blob, ME.agent_id, SECRET)


@target(
    b'{"id":1,"method":"a","params":{"a":{"b":1.10,"b":[2e3]},"c":"d"}}',
    b'{"jsonrpc":"2.0","id":1,"result":{"a":"\\ud83d"}}\n[{"method":"notifications/x","params":\r{}}]\n',
)
def proxied_messages(data):
    """What the proxy writes is one line, which it reads as the same message."""
    for line in LineSplitter().feed(data + b"\n"):
        id_in(line, line)
        for message in read_messages(line):
            [written] = message.to_line().splitlines()
            [again] = read_messages(written)
            assert (again.id, again.method) == (message.id, message.method)
            from_host = HostMessage(written)
            assert from_host.written_anew().get("params") == from_host.get("params") == message.get("params")


SAVED = {"version": 1, "agentId": "me", "privateKey": ME.private_key, "serverPublicKey": ME.server_public_key}


@target(SAVED | {"name": "n", "server": "http://127.0.0.1:1/mcp"}, SAVED | {"server": ["program", "word"]})
def identities(data):
    """A profile's file, up to a client that has not connected."""
    scratch_file("profiles/fuzz/identity.json", data)
    try:
        saved = Profile("fuzz").load()
        AutomorphClient(saved.server, saved.identity)
    except AutomorphError as error:
        assert ME.private_key not in str(error)
        raise
