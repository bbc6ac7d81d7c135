"""Whole blocks, judged by Bitcoin Core's kernel."""

from dataclasses import replace

import pbk
import pytest
from bitcoin.core import (
    CBlock,
    COutPoint,
    CTransaction,
    CTxIn,
    CTxInWitness,
    CTxOut,
    CTxWitness,
    Hash,
    b2lx,
    lx,
)
from bitcoin.core.script import CScript, CScriptWitness

from automorph_sdk import build_refund_tx
from tests.ptlc.support import funded, wallet

GENESIS = lx("0f9188f13cb7b2c71f2a335e3a4fc328bf5beb436012afca590b1a11466e2206")
START, REWARD = 1_700_000_000, 100_000


class Regtest:
    def __init__(self, folder):
        self.node, self.tip = pbk.load_chainman(folder), GENESIS

    @property
    def height(self):
        return self.node.get_active_chain().height

    def mine(self, *tx_hexes, pay=b"\x51"):
        """Return the coinbase's id, or None if the block is rejected."""
        height, spends = self.height + 1, [CTransaction.deserialize(bytes.fromhex(tx)) for tx in tx_hexes]
        witness_root = CBlock.build_merkle_tree_from_txids([bytes(32), *(tx.GetHash() for tx in spends)])[-1]
        commitment = bytes.fromhex("6a24aa21a9ed") + Hash(witness_root + bytes(32))
        coinbase = CTransaction(
            [CTxIn(COutPoint(), CScript([height, b"test"]))],
            [CTxOut(REWARD, CScript(pay)), CTxOut(0, CScript(commitment))],
            witness=CTxWitness([CTxInWitness(CScriptWitness([bytes(32)]))]),
        )
        blocks = (
            CBlock(4, self.tip, bytes(32), START + 600 * height, 0x207FFFFF, nonce, [coinbase, *spends])
            for nonce in range(1000)
        )
        block = next(block for block in blocks if block.GetHash()[-1] < 0x7F)
        try:
            self.node.process_block(pbk.Block(block.serialize()))
        except pbk.ProcessBlockException:
            return None
        if self.height != height:  # process_block can return true for an invalid block
            return None
        self.tip = block.GetHash()
        return b2lx(coinbase.GetTxid())


# The median time of block 110 is that of block 105.
@pytest.mark.parametrize("locktime", [110, START + 600 * 105 - 1], ids=["height", "time"])
def test_a_refund_is_rejected_before_the_locktime_and_accepted_after(tmp_path, locktime):
    chain, escrow = Regtest(tmp_path), funded(locktime=locktime, amount=REWARD)
    info = replace(escrow.info, fundingTxid=chain.mine(pay=escrow.script), fundingVout=0)
    refund = build_refund_tx(info, escrow.key, wallet()[0])
    while chain.height < 109:
        assert chain.mine()

    assert not chain.mine(refund.txHex)
    assert chain.mine()
    assert not chain.mine(build_refund_tx(replace(info, amount=REWARD - 1), escrow.key, wallet()[0]).txHex)
    assert chain.mine(refund.txHex)
    assert not chain.mine(refund.txHex), "the coin is spent"
