"""One refund of many coins, judged by Bitcoin Core."""

from dataclasses import replace

import pytest
from embit import ec
from embit.psbt import PSBT
from embit.transaction import Transaction

from automorph_sdk import EscrowError
from automorph_sdk.ptlc import build_batch_refund, build_refund_psbt, finalize_refund_psbt
from automorph_sdk.signing.signer import LocalSigner
from tests.ptlc.support import core_accepts_all, funded, wallet

KEY = "5a" * 32
SIGNER, TO = LocalSigner(KEY), wallet("p2tr")[0]


def escrows(count, first=800_000):
    return [funded(n, key=KEY, locktime=first + n % 7, amount=10_000 + n) for n in range(count)]


def coins(many):
    return [(escrow.script, escrow.info.amount) for escrow in many]


@pytest.mark.parametrize(("count", "first"), [(20, 800_000), (20, 1_800_000_000), (260, 800_000)])
def test_many_escrows_share_a_small_transaction(count, first):
    many = escrows(count, first)
    refund = build_batch_refund([escrow.info for escrow in many], SIGNER, TO, fee_rate=3)
    assert core_accepts_all(refund.txHex, coins(many))
    assert not core_accepts_all(refund.txHex, [*coins(many)[:-1], (many[-1].script, 1)])
    transaction = Transaction.from_string(refund.txHex)
    assert (refund.locktime, refund.txid) == (first + 6, transaction.txid().hex())
    assert refund.amount + refund.fee == sum(escrow.info.amount for escrow in many)
    assert refund.fee == 3 * refund.vsize <= 3 * 90 * count
    assert all(spend.sequence < 0xFFFFFFFE for spend in transaction.vin)  # BIP 125


def test_an_outside_signer_signs_every_coin():
    many = escrows(3)
    infos = [escrow.info for escrow in many]
    psbt = PSBT.from_string(build_refund_psbt(infos, SIGNER.public_key, TO).psbt)
    psbt.sign_with(ec.PrivateKey(bytes.fromhex(KEY)))
    refund = finalize_refund_psbt(psbt.to_string(), infos, SIGNER.public_key, TO)
    assert core_accepts_all(refund.txHex, coins(many))
    psbt.inputs[2].taproot_sigs.clear()
    with pytest.raises(EscrowError, match="no signature"):
        finalize_refund_psbt(psbt.to_string(), infos, SIGNER.public_key, TO)


@pytest.mark.parametrize(
    ("other", "cause"),
    [
        (funded(1, key=KEY, locktime=1_800_000_000).info, "a height and until a time"),
        (replace(escrows(1)[0].info, amount=7000), "twice"),
        (funded(1, key=KEY, network="mainnet").info, "mainnet"),
        (funded(1).info, "not the buyer's key"),
    ],
)
def test_coins_that_cannot_go_together_are_refused(other, cause):
    with pytest.raises(EscrowError, match=cause):
        build_batch_refund([escrows(1)[0].info, other], SIGNER, TO)
