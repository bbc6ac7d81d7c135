"""A `Signer` whose key is made in, and never leaves, another process."""

import pickle
import subprocess
import sys
import threading

_SERVE = """
import os, pickle, sys
from automorph_sdk.signing.signer import LocalSigner

signer = LocalSigner(os.urandom(32).hex())
answer = signer.public_key
while True:
    pickle.dump(answer, sys.stdout.buffer)
    sys.stdout.flush()
    if not sys.stdin.buffer.peek():
        break
    name, arguments = pickle.load(sys.stdin.buffer)
    try:
        answer = getattr(signer, name)(*arguments)
    except Exception as error:
        answer = error
"""


class RemoteSigner:
    def __enter__(self):
        self.used = set()
        self._lock = threading.Lock()
        self._process = subprocess.Popen([sys.executable, "-c", _SERVE], stdin=-1, stdout=-1)
        self.public_key = pickle.load(self._process.stdout)
        return self

    def __exit__(self, *_):
        self._process.communicate()

    def _ask(self, name, *arguments):
        with self._lock:
            self.used.add(name)
            pickle.dump((name, arguments), self._process.stdin)
            self._process.stdin.flush()
            answer = pickle.load(self._process.stdout)
        if isinstance(answer, Exception):
            raise answer
        return answer

    def shared_secret(self, public_key):
        return self._ask("shared_secret", public_key)

    def sign_ecdsa(self, digest):
        return self._ask("sign_ecdsa", digest)

    def sign_schnorr(self, digest, tweak=None):
        return self._ask("sign_schnorr", digest, tweak)

    def decrypt(self, ciphertext):
        return self._ask("decrypt", ciphertext)
