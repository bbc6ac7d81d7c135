"""A backup: an identity of version 1 or 2, with its wallet and all that the refunds of its escrows need."""

from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple

from automorph_sdk.client.profile import AGENT_FIELDS, Profile, SavedAgent, agent_in
from automorph_sdk.client.saved import identity_file
from automorph_sdk.client.saved.identity_file import Fields
from automorph_sdk.common import passphrase
from automorph_sdk.common.files import create_private_file
from automorph_sdk.errors import StoreError
from automorph_sdk.escrow.records import Records
from automorph_sdk.money.wallets.bitcoin.settings import WALLET_FILE


class Backup(NamedTuple):
    agent: SavedAgent
    #: What `EscrowBook.export` gave for each request.
    escrows: dict[str, Records]
    #: The identity file as it was, with its key encrypted if it was so.
    identity_fields: Fields
    #: The text of the profile's wallet file, if it had one.
    wallet: str | None


def make_backup(profile: Profile, secret: str | None) -> tuple[bytes, int]:
    """Return the profile's backup, an age file if there is a passphrase, and how many escrows it holds."""
    fields, identity = profile.fields(), profile.load().identity
    with closing(profile.open_escrow_book(identity)) as book:
        escrows = book.export_all()
    content = identity_file.with_key(fields, privateKey=identity.private_key) | {"escrows": escrows}
    if "encryptedKey" in fields:
        content["keyAsSaved"] = fields["encryptedKey"]
    if (wallet := profile.directory / WALLET_FILE).exists():
        content["wallet"] = identity_file.read_plain(wallet).decode(errors="replace")
    data = identity_file.to_bytes(content)
    return (passphrase.encrypt(data, secret) if secret else data), len(escrows)


def read_backup(path: Path) -> Backup:
    """Read a backup, or a copy of an identity file."""
    fields = identity_file.read_fields(path, *AGENT_FIELDS)
    escrows, sealed = fields.pop("escrows", {}), fields.pop("keyAsSaved", None)
    wallet = fields.pop("wallet", None)
    if not (_are_escrows(escrows) and isinstance(wallet, str | None)):
        raise identity_file.damaged(path, "its escrows or its wallet are not as a backup writes them")
    agent = agent_in(fields, path, identity_file.private_key_in(fields, path))
    if sealed:
        fields = identity_file.with_key(fields, publicKey=agent.identity.public_key, encryptedKey=sealed)
    return Backup(agent, escrows, fields, wallet)


async def restore_backup(profile: Profile, backup: Backup) -> None:
    """Put a backup into a profile that has no agent, or add its escrows to one that has the same."""
    profile.create_identity(backup.identity_fields)
    if backup.wallet:  # never in place of another
        create_private_file(profile.directory / WALLET_FILE, backup.wallet.encode(errors="replace"))
    with closing(profile.open_escrow_book(backup.agent.identity)) as book:
        try:
            for request_id, records in backup.escrows.items():
                await book.restore(request_id, records, strict=True)
        except StoreError as error:
            error.hint = (
                "The key is restored. Repeat this once the store works; until then, "
                "`automorph refund --backup FILE` needs none."
            )
            raise


def _are_escrows(escrows: Any) -> bool:
    return _is_nested_objects(escrows, 3) and all(
        isinstance(record.get("requestId", ""), str)
        for records in escrows.values()
        for record in records.values()
    )


def _is_nested_objects(value: object, depth: int) -> bool:
    return isinstance(value, dict) and (
        depth == 1 or all(_is_nested_objects(inner, depth - 1) for inner in value.values())
    )
