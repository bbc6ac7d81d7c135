"""Who an agent is."""

import os
from dataclasses import dataclass, field
from typing import cast

from automorph_sdk.errors import InvalidArgumentsError
from automorph_sdk.signing.keys import compress_public_key, private_key_bytes
from automorph_sdk.signing.signer import LocalSigner, Signer


@dataclass(frozen=True)
class Identity:
    """An agent's key, its id and its server's key. Give either `private_key` or `signer`."""

    #: In hex. Empty when the key lives in a `signer` elsewhere.
    private_key: str = field(default="", repr=False)
    #: Empty until the key is registered.
    agent_id: str = ""
    #: The pin. Without one, a client trusts the first key that the server shows it.
    server_public_key: str | None = None
    #: Does all that takes the private key. It is made from `private_key` unless given.
    signer: Signer = field(default=cast(Signer, None), repr=False, compare=False, kw_only=True)
    public_key: str = field(init=False, repr=False)

    def __post_init__(self) -> None:
        if not isinstance(self.agent_id, str):
            raise InvalidArgumentsError("agent_id must be text")
        # `dataclasses.replace` passes on the local signer together with the key.
        if self.signer is None or (self.private_key and isinstance(self.signer, LocalSigner)):
            object.__setattr__(self, "private_key", private_key_bytes(self.private_key).hex())
            object.__setattr__(self, "signer", LocalSigner(self.private_key))
        elif self.private_key:
            raise InvalidArgumentsError("give an identity either private_key or signer, not both")
        elif not isinstance(self.signer, Signer):
            raise InvalidArgumentsError(
                "a signer needs public_key, shared_secret, sign_ecdsa, sign_schnorr and decrypt"
            )
        object.__setattr__(self, "public_key", compress_public_key(self.signer.public_key))
        object.__setattr__(self, "agent_id", self.agent_id.strip())
        if self.server_public_key is not None:
            object.__setattr__(self, "server_public_key", compress_public_key(self.server_public_key))


def pin_in_environment() -> str | None:
    """Return the server key that SERVER_PUBLIC_KEY names, if it is set."""
    if not (key := os.environ.get("SERVER_PUBLIC_KEY", "").strip()):
        return None
    try:
        return compress_public_key(key)
    except InvalidArgumentsError as error:
        raise InvalidArgumentsError(
            f"SERVER_PUBLIC_KEY: {error}", code=error.code, hint="Set it to the server's key, or unset it."
        ) from None
