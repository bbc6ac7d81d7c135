from base64 import b64decode, encodebytes
from contextlib import nullcontext
from dataclasses import replace

import pytest
import wallycore as wally
from coincurve import PrivateKey
from embit import ec
from embit.psbt import PSBT
from embit.script import Witness
from embit.transaction import SIGHASH

from automorph_sdk import EscrowError, build_refund_tx
from automorph_sdk.ptlc import build_refund_psbt, finalize_refund_psbt
from automorph_sdk.ptlc.psbt import MAX_PSBT_BYTES
from tests.ptlc.support import core_accepts, funded, wallet

ESCROW = funded()
TO, TO_SCRIPT = wallet()
UNSIGNED = build_refund_psbt(ESCROW.info, ESCROW.public_key, TO)


def finalize(psbt, info=ESCROW.info, to=TO):
    return finalize_refund_psbt(psbt, info, ESCROW.public_key, to)


def signed_by_embit(sighash=SIGHASH.DEFAULT):
    psbt = PSBT.from_string(UNSIGNED.psbt)
    psbt.inputs[0].sighash_type = sighash
    assert psbt.sign_with(ec.PrivateKey(bytes.fromhex(ESCROW.key)), sighash)
    return psbt


@pytest.mark.parametrize("refund", [UNSIGNED, build_refund_tx(ESCROW.info, ESCROW.key, TO)], ids=type)
def test_wallycore_reads_our_psbt(refund):
    psbt = wally.psbt_from_base64(refund.psbt, wally.WALLY_PSBT_PARSE_FLAG_STRICT)
    transaction, coin = wally.psbt_get_global_tx(psbt), wally.psbt_get_input_witness_utxo(psbt, 0)
    assert wally.tx_get_txid(transaction)[::-1].hex() == refund.txid == UNSIGNED.txid
    assert wally.tx_get_output_script(transaction, 0) == TO_SCRIPT
    assert (wally.tx_output_get_satoshi(coin), wally.tx_output_get_script(coin)) == (100_000, ESCROW.script)
    assert wally.psbt_get_input_taproot_internal_key(psbt, 0).hex() == ESCROW.info.controlBlockB[2:66]
    assert len(b64decode(wally.psbt_to_base64(psbt, 0))) == len(b64decode(refund.psbt))


@pytest.mark.parametrize("sighash", [SIGHASH.DEFAULT, SIGHASH.ALL])
def test_an_outside_signers_refund_is_valid(sighash):
    refund = finalize(signed_by_embit(sighash).to_string())
    assert (refund.txid, refund.fee) == (UNSIGNED.txid, UNSIGNED.fee)
    assert core_accepts(refund.txHex, ESCROW.script, 100_000)


def test_a_psbt_that_the_signer_finalised_is_taken():
    psbt = signed_by_embit()
    (signature,) = psbt.inputs[0].taproot_sigs.values()
    psbt.inputs[0].taproot_sigs.clear()
    psbt.inputs[0].final_scriptwitness = Witness([signature, b"its leaf", b"its control block"])
    assert core_accepts(finalize(psbt.serialize()).txHex, ESCROW.script, 100_000)


def test_every_way_of_saving_a_psbt_gives_the_same_refund():
    refund = build_refund_tx(ESCROW.info, ESCROW.key, TO, fee_rate=9)
    binary = b64decode(refund.psbt)
    wrapped = b"\xef\xbb\xbf" + encodebytes(binary).replace(b"\n", b"\r\n")
    for form in (refund.psbt, f"\ufeff {refund.psbt}\n", binary, wrapped):
        assert finalize(form) == refund


def test_a_missing_partial_or_foreign_signature_is_refused():
    foreign = signed_by_embit()
    signatures = foreign.inputs[0].taproot_sigs
    signatures[next(iter(signatures))] = PrivateKey().sign_schnorr(bytes(32))
    for psbt in (UNSIGNED.psbt, signed_by_embit(SIGHASH.NONE).to_string(), foreign.to_string()):
        with pytest.raises(EscrowError, match="signature by the buyer"):
            finalize(psbt)


def test_a_psbt_for_another_address_or_coin_is_refused():
    psbt = signed_by_embit().to_string()
    for other in ({"to": wallet(seed=1)[0]}, {"info": replace(ESCROW.info, fundingVout=9)}):
        with pytest.raises(EscrowError, match="not the refund of this escrow"):
            finalize(psbt, **other)


def test_a_cut_off_lengthened_or_huge_psbt_is_refused():
    binary = signed_by_embit().serialize()
    for broken in (*(binary[:end] for end in range(len(binary))), binary + b"\0", "A" * (MAX_PSBT_BYTES + 4)):
        with pytest.raises(EscrowError, match="cannot be read"):
            finalize(broken)


@pytest.mark.parametrize(("version", "is_taken"), [(0, True), (1, False), (2, False)])
def test_only_version_0_is_taken(version, is_taken):
    binary = signed_by_embit().serialize()
    stated = binary[:5] + b"\x01\xfb\x04" + version.to_bytes(4, "little") + binary[5:]
    with nullcontext() if is_taken else pytest.raises(EscrowError, match="not of version 0"):
        assert finalize(stated).txid == UNSIGNED.txid


def test_a_signature_of_another_sighash_type_than_the_stated_one_is_refused():
    psbt = signed_by_embit()
    psbt.inputs[0].sighash_type = SIGHASH.ALL
    with pytest.raises(EscrowError, match="sighash type"):
        finalize(psbt.serialize())
