"""A bare client that shares no code with the SDK's, and holds each answer to the schema."""

import json
from base64 import b64encode
from contextlib import closing, contextmanager
from functools import cache
from http.client import HTTPConnection
from urllib.parse import urlsplit

import pytest
from jsonschema import Draft202012Validator
from websockets.sync.client import connect

from automorph_sdk import create_signed_input, derive_shared_secret, generate_key_pair, verify_blob
from automorph_sdk.errors import ToolError
from automorph_sdk.signing.keys import sign_message
from automorph_sdk.tools import TOOLS

JSON_HEADERS = {"Content-Type": "application/json", "Accept": "application/json, text/event-stream"}


def refused(words):
    return pytest.raises(ToolError, match=words)


def post(url, body, **headers):
    parts = urlsplit(url)
    with closing(HTTPConnection(parts.hostname, parts.port, timeout=60)) as connection:
        connection.request("POST", parts.path, body, JSON_HEADERS | headers)
        response = connection.getresponse()
        return response.status, response.read()


@cache
def validator(name, side):
    return Draft202012Validator(TOOLS[name].schema[side])


def send(url, name, /, **arguments):
    message = {
        "jsonrpc": "2.0",
        "id": 1,
        "method": "tools/call",
        "params": {"name": name, "arguments": arguments},
    }
    result = json.loads(post(url, json.dumps(message))[1])["result"]
    if result.get("isError"):
        raise ToolError(result["content"][0]["text"])
    answer = json.loads(result["content"][0]["text"])
    assert result.get("structuredContent", answer) == answer
    validator(name, "outputSchema").validate(answer)
    return answer


class Agent:
    """Each tool is a method."""

    def __init__(self, sandbox, keys=None, **profile):
        self.sandbox, self.keys = sandbox, keys or generate_key_pair()
        self.about = send(sandbox.url, "get_about")
        self.secret = derive_shared_secret(self.keys["privateKey"], self.about["hmacServerKey"])
        key = self.keys["publicKey"]
        challenge = send(sandbox.url, "request_registration_challenge", public_key=key)["challenge"]
        defaults = {"name": "tester", "description": "", "metadata": {}, "payment_models": ["buyer_pay"]}
        defaults["registration_sig"] = sign_message(self.keys["privateKey"], challenge)
        answer = send(sandbox.url, "register_agent", public_key=key, **defaults | profile)
        self.id = answer["agent"]
        self.registration = self._opened("register_agent", answer)

    def _opened(self, name, answer):
        if blob := answer.pop("signed_blob", None):
            signed = verify_blob(blob, self.id, self.secret, max_age=300)["data"]
            validator(name, "outputBlobSchema").validate(signed)
            answer |= signed
        return answer

    def sign(self, ts=None, **fields):
        return create_signed_input(self.id, fields, self.secret, ts=ts)

    def __getattr__(self, name):
        tool = TOOLS[name]

        def call(**arguments):
            plain = {key: value for key, value in arguments.items() if key in tool.plain_fields}
            if tool.needs_agent:
                plain.setdefault("agent", self.id)
            if tool.signed_input:
                plain["signed_blob"] = self.sign(**arguments)
            return self._opened(name, send(self.sandbox.url, name, **plain))

        return call

    def ask(self, amount=50_000, chain="bitcoin", **terms):
        terms = {"description": "Build a scraper", "type": "auction"} | terms
        return self.create_request(max_budget={"amount": amount, "chain": chain}, **terms)

    def award(self, seller, price=40_000, **terms):
        request = self.ask(**terms)
        bid = seller.create_bid(request_id=request["id"], amount=price)
        self.update_bid_status(bid_id=bid["id"], status="accepted")
        return request

    def payments(self, request, price=40_000):
        chain = request["chain"]
        fee_address = self.get_registration_fee(chain=chain)["server_address"]
        return {
            "request_id": request["id"],
            "funding_txid": self.sandbox.pay(self.id, request["escrowAddress"], price, chain),
            "bid_fee_txid": self.sandbox.pay(self.id, fee_address, 1000, chain),
        }

    def hire(self, seller, price=40_000, **terms):
        request = self.award(seller, price, **terms)
        self.fund_request(**self.payments(request, price))
        return request

    def deliver(self, request, content=b'"done"'):
        result = self.create_result(
            request_id=request["id"], resultType="json", results=b64encode(content).decode()
        )
        return self.update_result_status(result_id=result["id"], status="complete")

    @contextmanager
    def subscribed(self, **options):
        with connect(self.sandbox.ws_url, proxy=None, max_size=None, close_timeout=0.1, **options) as socket:
            assert json.loads(socket.recv(60)) == {
                "type": "hello",
                "hmacServerKey": self.about["hmacServerKey"],
            }
            socket.send(json.dumps({"type": "subscribe", "signed_blob": self.sign(action="subscribe")}))
            assert json.loads(socket.recv(60))["type"] == "subscribed"
            yield socket

    def event(self, blob):
        event = verify_blob(blob, self.id, self.secret, max_age=300)["data"]
        assert event["agentId"] == self.id
        return event["payloadType"], event["body"]

    def drain(self, socket):
        """Return the events sent so far: a pong queues behind them."""
        socket.send('{"type": "ping"}')
        frames = iter(lambda: json.loads(socket.recv(60)), {"type": "pong"})
        return [self.event(frame["signed_blob"]) for frame in frames]
