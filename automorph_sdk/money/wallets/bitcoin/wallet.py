"""`BitcoinWallet`: a profile's own wallet."""

from __future__ import annotations

import os
import threading
from functools import cached_property
from hashlib import sha256
from pathlib import Path
from typing import Any

from automorph_sdk.common import passphrase as passphrases
from automorph_sdk.common.home import current_profile, profile_directory, store_location
from automorph_sdk.errors import InvalidArgumentsError
from automorph_sdk.money.chain import default_depth
from automorph_sdk.money.chains.connect import connect_chain
from automorph_sdk.money.wallet import DEFAULT_MAX_FEE_RATE, Payment
from automorph_sdk.money.wallets.bitcoin import planning, settings as files
from automorph_sdk.money.wallets.bitcoin.keys import (
    RECEIVE,
    KeyPath,
    PrivateKeys,
    PublicKeys,
    new_mnemonic,
    read_mnemonic,
)
from automorph_sdk.money.wallets.bitcoin.outbox import Outbox
from automorph_sdk.money.wallets.bitcoin.payer import Payer
from automorph_sdk.money.wallets.bitcoin.state import Balance
from automorph_sdk.money.wallets.bitcoin.storage import WalletStorage
from automorph_sdk.money.wallets.bitcoin.sync import known_paths, sync as sync_wallet
from automorph_sdk.ptlc.address import network_name, parse_address, script_to_address
from automorph_sdk.store import Store


class BitcoinWallet(Payer):
    """A BIP 39 and BIP 86 wallet, over an Esplora or Electrum server, that makes each payment at most once.

    Get one from `from_profile` or `create`. Its methods block, and are safe on any thread; processes and
    hosts that share its store can use it at once. The passphrase is needed only to sign.
    """

    def __init__(self, directory: Path, *, passphrase: str | None = None) -> None:
        self._path = directory / files.WALLET_FILE
        self._passphrase = passphrase
        self._private_keys: PrivateKeys | None = None
        self._unlocking, self._paying = threading.Lock(), threading.Lock()
        settings = files.read_settings(self._path)
        self.network = settings.network
        #: The public descriptors for receiving and for change, with which another wallet can watch this one.
        self.descriptors = settings.descriptors
        #: Marks the wallet's rows in the accounts.
        self.holder = f"wallet-{sha256(f'{self.network} {self.descriptors[0]}'.encode()).hexdigest()[:32]}"
        try:
            self._keys = PublicKeys(self.descriptors, self.network)
        except ValueError:
            raise files.damaged(self._path, "its descriptors cannot be read") from None
        self._store = Store(store_location(directory))
        self._storage = WalletStorage(self._store, self.holder)
        self._use(settings)

    def _use(self, settings: files.WalletSettings) -> None:
        self._seed, self.max_fee_rate, self.depth = (
            settings.seed,
            settings.max_fee_rate,
            settings.confirmations,
        )
        self.chain = connect_chain(settings.node, self.network)
        self._outbox = Outbox(self._storage, self._keys, self.chain)

    @cached_property
    def id(self) -> str:
        """Names this seed in this store. The same seed in another store knows nothing of these payments."""
        return self._storage.instance()

    def __repr__(self) -> str:
        return f"BitcoinWallet({self._path.parent.name!r}, {self.network})"

    @classmethod
    def from_profile(cls, name: str | None = None, *, passphrase: str | None = None) -> BitcoinWallet:
        """Open a profile's wallet. With no `passphrase`, the environment or a terminal gives it."""
        directory = _directory(name)
        if not os.path.lexists(directory / files.WALLET_FILE):
            raise InvalidArgumentsError(
                f"the profile {directory.name} has no wallet",
                code="no_wallet",
                hint="Run `automorph wallet create`.",
            )
        return cls(directory, passphrase=passphrase)

    @classmethod
    def in_directory(cls, directory: Path) -> BitcoinWallet | None:
        """Open the wallet in a profile's folder, if there is one."""
        return cls(directory) if os.path.lexists(directory / files.WALLET_FILE) else None

    @classmethod
    def create(
        cls,
        profile: str | None = None,
        *,
        network: str,
        node: str,
        mnemonic: str | None = None,
        passphrase: str | None = None,
        encrypt: bool = True,
        max_fee_rate: float = DEFAULT_MAX_FEE_RATE,
        confirmations: int | None = None,
    ) -> tuple[BitcoinWallet, str]:
        """Give a profile a new wallet, or with `mnemonic` a restored one. Return it, and its mnemonic.

        `node` must answer, and be on `network`. A wallet that is there is never replaced.
        """
        directory, network = _directory(profile), network_name(network)
        if os.path.lexists(path := directory / files.WALLET_FILE):
            raise files.already_there(path)
        words = new_mnemonic() if mnemonic is None else read_mnemonic(mnemonic)
        private_keys = PrivateKeys(words, network)
        fields: dict[str, Any] = {
            "network": network,
            "node": node.strip(),
            "descriptors": private_keys.public_descriptors,
            "seed": words,
            "max_fee_rate": max_fee_rate,
            "confirmations": default_depth(network) if confirmations is None else confirmations,
        }
        files.check_settings(fields)
        connect_chain(node, network).tip()
        if encrypt:
            passphrase = passphrase or passphrases.get_passphrase("the wallet", new=True)
            fields["seed"] = passphrases.encrypt(words.encode(), passphrase).decode()
        files.create_settings(path, files.check_settings(fields))
        wallet = cls(directory)
        wallet._private_keys = private_keys
        return wallet, words

    def configure(
        self, *, node: str | None = None, max_fee_rate: float | None = None, confirmations: int | None = None
    ) -> None:
        """Save another chain server, fee cap in sat/vB, or depth. A new server must answer first."""
        if node is not None:
            connect_chain(node, self.network).tip()
        changes = {"node": node, "max_fee_rate": max_fee_rate, "confirmations": confirmations}
        self._use(files.change_settings(self._path, {k: v for k, v in changes.items() if v is not None}))
        if node is not None:
            self._storage.forget_tip()

    def close(self) -> None:
        """Let go of the store. The next use opens it again."""
        self._store.close()

    def unlock(self) -> None:
        """Decrypt the seed now, so that a missing or wrong passphrase shows at once."""
        self._signer()

    def _signer(self) -> PrivateKeys:
        with self._unlocking:
            if self._private_keys is None:
                seed = self._seed.encode()
                if passphrases.is_encrypted(seed):
                    passphrase = self._passphrase or passphrases.get_passphrase("the wallet")
                    seed = passphrases.decrypt(seed, passphrase, "the wallet")
                private_keys = PrivateKeys(read_mnemonic(seed.decode(errors="replace")), self.network)
                if tuple(private_keys.public_descriptors) != self.descriptors:
                    raise files.damaged(self._path, "its descriptors are not those of its seed")
                self._private_keys = private_keys
            return self._private_keys

    def address(self) -> str:
        """Return the address to deposit to. It changes once the wallet has seen it paid."""
        path = KeyPath(RECEIVE, self._storage.state().unused[RECEIVE])
        return script_to_address(self._keys.script(path), self.network)

    def owns(self, address: str) -> bool:
        return parse_address(address).script in self._keys.by_script(known_paths(self._storage.state()))

    def balance(self, *, sync: bool = True) -> Balance:
        """Return the confirmed and the pending sats; without `sync`, as they were at `synced_at`."""
        if sync:
            sync_wallet(self._storage, self._keys, self.chain, wide=True)
        return self._storage.state().balance()

    @property
    def synced_at(self) -> float | None:
        """When any process last read the chain for this wallet, in Unix seconds."""
        return self._storage.state().synced_at

    def pending_payments(self) -> list[Payment]:
        """Return the payments that have yet to confirm, having sent again any that the server lacks."""
        return [
            Payment(
                record.payment,
                "bitcoin",
                script_to_address(record.recipient[0], self.network),
                -record.amount,
                record.purpose or "send",
                "",
                record.job,
            )
            for record in self._outbox.refresh(force=True).live.values()
            if record.payment and not record.height
        ]

    def fee_of(self, txid: str) -> int:
        """Return what one of the wallet's recent transactions pays miners."""
        return self._storage.state().records[txid].fee

    def refusal(self, txid: str) -> str | None:
        """Return why a saved transaction is not in the server's mempool, if it is not."""
        record = self._storage.state().live.get(txid)
        missing = record is not None and record.height is None
        return self._outbox.refusals.get(txid, "the chain server did not answer") if missing else None

    def fee_rate(self, chosen: float | None = None) -> float:
        """Return `chosen` or else the server's estimate, in sat/vB. Raise if it is over the cap."""
        self._outbox.refresh()
        return self._checked_rate(chosen)

    def largest_payment(self, address: str, fee_rate: float) -> int:
        """Return the amount that would empty the wallet into `address`."""
        script = parse_address(address, self.network).script
        return max(0, planning.largest_payment(self._outbox.refresh(wide=True).coins, script, fee_rate))

    def now(self, chain: str) -> int | None:
        """Return the block height on Bitcoin, and None for any other chain."""
        return self._outbox.refresh().tip if chain == "bitcoin" else None

    def broadcast(self, tx_hex: str) -> str:
        return self.chain.broadcast(tx_hex)


def _directory(profile: str | None) -> Path:
    name = profile or current_profile()
    if Path(name).name != name or name.startswith("."):
        raise InvalidArgumentsError(f"{name!r:.80} is not a profile's name")
    return profile_directory(name)
