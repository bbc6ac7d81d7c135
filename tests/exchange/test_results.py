from base64 import b64encode, encodebytes

import pytest
from hypothesis import given, strategies as st

from automorph_sdk import AutomorphError, InvalidArgumentsError, ecies_encrypt
from automorph_sdk.pubsub import Event, encode_result, open_result, open_sample
from automorph_sdk.tools.result import ToolResult
from tests.pubsub.support import IDENTITY, SERVER, json_values


def sealed(content, to=IDENTITY.public_key):
    return ecies_encrypt(content, to)


@given(json_values, st.booleans())
def test_what_a_seller_encodes_the_buyer_opens(value, type_is_given):
    try:
        encoded = encode_result(value)
    except InvalidArgumentsError:
        return  # a number that JavaScript cannot hold
    fields = {"results": sealed(encoded["results"].encode())} | (
        {"resultType": "json"} if type_is_given else {}
    )
    assert open_result(fields, IDENTITY) == value


def test_events_answers_and_urls():
    encoded = encode_result(" https://files.test/a?b=1 ", url=True)
    fields = encoded | {"results": sealed(encoded["results"].encode())}
    event = Event(payloadType="result-available", body={"results": fields["results"]})
    for source in (fields, ToolResult(fields), event):
        assert open_result(source, IDENTITY.private_key) == "https://files.test/a?b=1"
    with pytest.raises(InvalidArgumentsError, match="must be a URL"):
        encode_result("files.test", url=True)


@pytest.mark.parametrize(
    ("sent", "kind", "value"),
    [
        (b'{"not": "base64"}', "json", {"not": "base64"}),
        (b"true", "json", True),
        (b"1234", "json", 1234),
        (b"https://a.test/b", "url", "https://a.test/b"),
        (b"https://a.test/b", "json", "https://a.test/b"),
        (b64encode("Déjà vu, in prose.".encode()), "json", "Déjà vu, in prose."),
        (b"Prose as it is", "json", "Prose as it is"),
    ],
)
def test_the_forms_that_other_clients_send_are_read(sent, kind, value):
    assert open_result({"results": sealed(sent), "resultType": kind}, IDENTITY) == value


def test_a_result_that_the_marketplace_left_unencrypted_is_read():
    assert open_result(encode_result({"a": 1}), IDENTITY) == {"a": 1}


def test_wrapped_base64_is_read():
    assert open_result({"results": sealed(encodebytes(b'"%b"\n' % (b"x" * 200)))}, IDENTITY) == "x" * 200


@pytest.mark.parametrize(
    ("fields", "code"),
    [
        ({"results": "", "status": "running"}, "no_result"),
        ({"payloadType": "result-available", "body": None}, "no_result"),
        ({"results": sealed(b"MQ=="), "status": "error"}, "result_failed"),
        ({"results": sealed(b"MQ==", SERVER["publicKey"])}, "undecryptable"),
        ({"results": "bm90IEpTT04="}, "undecryptable"),
        ({"results": ["MQ=="]}, "undecryptable"),
        ({"results": sealed(b"\xff\xfe")}, "malformed"),
        ({"results": sealed(b" ")}, "malformed"),
        ({"results": sealed(b"[" * 200 + b"]" * 200)}, "malformed"),
        ({"results": sealed(b64encode(b"[1]")), "resultType": "url"}, "malformed"),
        (None, "invalid_arguments"),
    ],
)
def test_what_cannot_be_opened_raises(fields, code):
    with pytest.raises(AutomorphError) as raised:
        open_result(fields, IDENTITY)
    assert raised.value.code == code


def test_samples_are_plain_text():
    assert open_sample({"data": sealed("déjà vu".encode())}, IDENTITY) == "déjà vu"
    for data, cause in (("", "no content"), (sealed(b"\xff"), "not UTF-8")):
        with pytest.raises(AutomorphError, match=cause):
            open_sample({"data": data}, IDENTITY)
