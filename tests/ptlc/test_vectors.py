"""The published vectors of BIPs 340, 341, 350 and 371."""

import csv
import json

import pytest
from embit.script import Script

from automorph_sdk import EscrowError
from automorph_sdk.ptlc import taproot, transaction
from automorph_sdk.ptlc.address import parse_address, script_to_address
from automorph_sdk.ptlc.psbt import read_psbt


@pytest.fixture
def vectors(shared):
    return lambda name: json.loads((shared / "bip-vectors" / name).read_text())


def leaves(tree):
    return [leaf for branch in tree for leaf in leaves(branch)] if isinstance(tree, list) else [tree]


def test_bip340_signatures(shared, monkeypatch):
    rows = list(csv.DictReader((shared / "bip-vectors/bip340-test-vectors.csv").read_text().splitlines()))
    assert len(rows) >= 15
    for row in rows:
        signature, key, message = (
            bytes.fromhex(row[name]) for name in ("signature", "public key", "message")
        )
        monkeypatch.setattr(transaction, "script_path_sighash", lambda *_, message=message: message)
        valid = transaction.signs_script_path(signature, key, None, 0, [], b"")
        assert valid == (row["verification result"] == "TRUE"), row["index"]


def test_bip341_outputs_and_control_blocks(vectors):
    spent = paired = 0
    for case in vectors("bip341-wallet-test-vectors.json")["scriptPubKey"]:
        internal, expected = bytes.fromhex(case["given"]["internalPubkey"]), case["expected"]
        script, _ = taproot.tweaked_output(internal, bytes.fromhex(case["intermediary"]["merkleRoot"] or ""))
        assert script.hex() == expected["scriptPubKey"]
        assert script_to_address(script, "mainnet") == expected["bip350Address"]
        if not case["given"]["scriptTree"]:
            continue
        tree = leaves(case["given"]["scriptTree"])
        scripts = [bytes.fromhex(leaf["script"]) for leaf in tree]
        blocks = tuple(map(bytes.fromhex, expected["scriptPathControlBlocks"]))
        for leaf, leaf_script, block in zip(tree, scripts, blocks, strict=True):
            assert taproot.merkle_root(leaf_script, block).hex() == case["intermediary"]["merkleRoot"]
            if leaf["leafVersion"] == 0xC0:
                assert taproot.committed_script(leaf_script, block) == script
                spent += 1
        if [leaf["leafVersion"] for leaf in tree] == [0xC0, 0xC0]:
            assert taproot.two_leaf_output(*scripts, internal) == (script, blocks)
            paired += 1
    assert (spent, paired) == (11, 1)


def test_bip341_sighashes_of_the_two_types_that_we_accept(vectors):
    (case,) = vectors("bip341-wallet-test-vectors.json")["keyPathSpending"]
    parsed, coins = transaction.parse_transaction(case["given"]["rawUnsignedTx"]), case["given"]["utxosSpent"]
    scripts = [Script(bytes.fromhex(coin["scriptPubKey"])) for coin in coins]
    amounts = [coin["amountSats"] for coin in coins]
    spends = [spend for spend in case["inputSpending"] if spend["given"]["hashType"] in (0, 1)]
    assert len(spends) == 2
    for spend in spends:
        digest = parsed.sighash_taproot(
            spend["given"]["txinIndex"], scripts, amounts, spend["given"]["hashType"]
        )
        assert digest.hex() == spend["intermediary"]["sigHash"]


def test_bip350_addresses(vectors):
    cases = vectors("bip350-addresses.json")
    assert (len(cases["valid"]), len(cases["invalid"])) == (8, 15)
    for case in cases["valid"]:
        address = parse_address(case["address"])
        assert address.script.hex() == case["scriptPubKey"]
        assert script_to_address(address.script, address.network) == case["address"].lower()
    for case in cases["invalid"]:
        with pytest.raises(EscrowError):
            parse_address(case["address"])


def test_bip371_psbts(vectors):
    cases = vectors("bip371-psbts.json")
    assert (len(cases["valid"]), len(cases["invalid"])) == (6, 11)
    for case in cases["valid"]:
        assert read_psbt(case["base64"]) == read_psbt(bytes.fromhex(case["hex"]))
    for case in cases["invalid"]:
        with pytest.raises(EscrowError):
            read_psbt(case["base64"])
