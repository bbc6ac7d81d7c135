"""Backups and key files as they come back from a disk or an editor."""

import json
import random

from automorph_sdk import AutomorphError, Identity
from automorph_sdk.client import Profile
from automorph_sdk.client.profile import SavedAgent
from automorph_sdk.client.saved.backup import make_backup, read_backup, restore_backup
from automorph_sdk.signing.keys import public_key_of

KEY = "5a" * 32
VALUES = [None, 0, 2, True, "", "x", [], [1], {}, {"a": 1}, {"a": {"b": {}}}, "\ud800"]


async def test_a_damaged_backup_gives_a_clear_error_or_the_same_key(tmp_path):
    Profile().save(SavedAgent("a", Identity(KEY, "agent", public_key_of("11" * 32)), "sandbox"))
    good, rng, path = json.loads(make_backup(Profile(), None)[0]), random.Random(0), tmp_path / "backup"
    names, outcomes = [*good, "encryptedKey", "keyAsSaved", "publicKey", "wallet"], []
    for number in range(200):
        path.write_text(json.dumps(good | {name: rng.choice(VALUES) for name in rng.sample(names, 1)}))
        try:
            await restore_backup(profile := Profile(f"p{number}"), read_backup(path))
            outcomes.append(profile.load().identity.private_key)
        except AutomorphError as error:
            outcomes.append(KEY in str(error) + error.hint)
    assert set(outcomes) == {KEY, False}
