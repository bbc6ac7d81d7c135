"""Encryption on a machine whose speed pyrage misjudges."""

import base64
import re

import pyrage
import pytest

from automorph_sdk.common import passphrase
from automorph_sdk.errors import InvalidArgumentsError


def age_file(work_factor):
    salt, key = "A" * 22, "A" * 43
    return f"age-encryption.org/v1\n-> scrypt {salt} {work_factor}\n{key}\n--- {key}\n".encode() + bytes(40)


def test_a_refusal_for_too_much_work_is_tried_again_and_never_blamed_on_the_passphrase(monkeypatch):
    with pytest.raises(InvalidArgumentsError, match="more work than this machine"):
        passphrase.decrypt(age_file(40), "right", "the key")
    real, files = pyrage.passphrase.decrypt, [age_file(40)] * 3
    monkeypatch.setattr(pyrage.passphrase, "decrypt", lambda _, p: real(files.pop(), p) if files else b"key")
    assert passphrase.decrypt(b"", "right", "the key") == b"key"


def test_weak_encryption_is_done_again(monkeypatch):
    def armoured(work_factor):
        lines = re.findall(rb".{1,64}", base64.b64encode(age_file(work_factor)))
        return b"\n".join([b"-----BEGIN AGE ENCRYPTED FILE-----", *lines])

    files = iter([armoured(13), armoured(18)])
    monkeypatch.setattr(pyrage.passphrase, "encrypt", lambda *_, **__: next(files))
    assert passphrase.encrypt(b"key", "right") == armoured(18)
