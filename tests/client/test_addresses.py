"""No address is signed before it has been checked."""

import random

import pytest

from automorph_sdk import InvalidArgumentsError
from automorph_sdk.client import register_new_agent
from automorph_sdk.client.addresses import checked_address
from tests.ptlc.support import wallet

BITCOIN = wallet()[0]
# From EIP 55, and from Stellar's SEP 23.
ETHEREUM = ["0x5aAeb6053F3E94C9b9A09f33669435E7Ef1BeAed", "0xfB6916095ca1df60bB79Ce92cE3Ea74c37c5d359"]
PI = "GA7QYNF7SOWQ3GLR2BGMZEHXAVIRZA4KVWLTJJFC7MGXUA74P7UJVSGZ"
WRONG = [
    ("bitcoin", BITCOIN[:-1] + ("q" if BITCOIN[-1] != "q" else "p")),
    ("bitcoin", wallet(network="mainnet")[0]),
    ("bitcoin", ETHEREUM[0]),
    ("ethereum", ETHEREUM[0].replace("3F3", "3F4")),
    ("ethereum", ETHEREUM[0][:-1]),
    ("ethereum", "0x" + "0" * 40),
    ("ethereum", BITCOIN),
    ("pi", BITCOIN),
    ("pi", wallet("p2pkh")[0]),
    ("pi", ETHEREUM[0]),
    ("pi", PI.replace("7Q", "Q7")),
    ("pi", PI[:-1]),
    ("pi", ""),
]


async def test_a_wrong_address_is_never_sent(js_server, client):
    for chain, address in [*WRONG, ("eth", ETHEREUM[0])]:
        with pytest.raises(InvalidArgumentsError):
            await client.register_wallet(chain=chain, address=address)
    for chain, address in WRONG:
        with pytest.raises(InvalidArgumentsError):
            await register_new_agent("a", js_server.url, wallets={chain: address})
    for _, address in WRONG[:3]:
        with pytest.raises(InvalidArgumentsError):
            await client.claim_payment(request_id="r", claim_to_address=address)
    assert not any(map(js_server.received, ("register_wallet", "register_agent", "claim_payment")))


async def test_an_address_as_wallets_show_it_is_sent_plain(client):
    for typed in (f" {BITCOIN}\n", BITCOIN.upper(), f"bitcoin:{BITCOIN}?amount=1"):
        assert (await client.register_wallet(chain="bitcoin", address=typed)).address == BITCOIN
    for address in [*ETHEREUM, ETHEREUM[0].lower()]:
        assert checked_address("ethereum", address) == address
    for address in (PI, "alice_314"):
        assert checked_address("pi", address) == address


@pytest.mark.parametrize(("chain", "address"), [("bitcoin", BITCOIN), ("ethereum", ETHEREUM[0]), ("pi", PI)])
def test_one_wrong_character_is_caught(chain, address):
    rng = random.Random(0)
    for at in range(6, len(address)):
        other = rng.choice(sorted(set(address[6:]) - {address[at]}))
        with pytest.raises(InvalidArgumentsError):
            checked_address(chain, address[:at] + other + address[at + 1 :])
