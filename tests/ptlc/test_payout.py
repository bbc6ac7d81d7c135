import pytest
import wallycore as wally

from automorph_sdk.ptlc import key_descriptors, payout_address
from tests.ptlc.support import funded

NETWORKS = {"mainnet": wally.WALLY_NETWORK_BITCOIN_MAINNET, "testnet": wally.WALLY_NETWORK_BITCOIN_TESTNET}


def test_the_payout_address_is_bip86s():
    key = "cc8a4bc64d897bddc5fbc2f670f7a8ba0b386779106cf1223c6fc5d7cd6fc115"
    assert payout_address(key, "mainnet") == "bc1p5cyxnuxmeuwuvkwfem96lqzszd02n6xdcjrs20cac6yqjjwudpxqkedrcr"


@pytest.mark.parametrize("network", NETWORKS)
@pytest.mark.parametrize("private", [False, True])
def test_wallycore_finds_the_same_addresses_in_the_descriptors(network, private):
    for owner in map(funded, range(6)):
        found = key_descriptors(owner.key, network, private=private)
        assert found[0].address == payout_address(owner.public_key, network)
        for descriptor, address in found:
            parsed = wally.descriptor_parse(
                descriptor, None, NETWORKS[network], wally.WALLY_MINISCRIPT_REQUIRE_CHECKSUM
            )
            assert wally.descriptor_to_address(parsed, 0, 0, 0, 0) == address
            assert bool(wally.descriptor_get_features(parsed) & wally.WALLY_MS_IS_PRIVATE) == private
