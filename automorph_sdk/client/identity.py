"""Who an agent is."""

from dataclasses import dataclass, field
from functools import cached_property

from automorph_sdk.errors import InvalidArgumentsError
from automorph_sdk.signing.keys import compress_public_key, private_key_bytes, public_key_of


@dataclass(frozen=True)
class Identity:
    private_key: str = field(repr=False)
    #: Empty until the key is registered.
    agent_id: str = ""
    #: The pin. Without one, a client trusts the first key that the server shows it.
    server_public_key: str | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.agent_id, str):
            raise InvalidArgumentsError("agent_id must be text")
        object.__setattr__(self, "private_key", private_key_bytes(self.private_key).hex())
        object.__setattr__(self, "agent_id", self.agent_id.strip())
        if self.server_public_key is not None:
            object.__setattr__(self, "server_public_key", compress_public_key(self.server_public_key))

    @cached_property
    def public_key(self) -> str:
        return public_key_of(self.private_key)
