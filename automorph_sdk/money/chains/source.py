"""The questions that both kinds of chain server answer."""

from collections.abc import Sequence
from typing import Annotated, NamedTuple, Protocol

from msgspec import Meta

from automorph_sdk.errors import ToolError

MAX_ANSWER_BYTES = 32 << 20
#: Of one address.
MAX_HISTORY = 20_000

Hash = Annotated[str, Meta(pattern=r"\A[0-9a-f]{64}\Z")]
Height = Annotated[int, Meta(ge=0, lt=500_000_000)]
#: The height of each transaction that pays or spends from a script, with 0 for the mempool.
History = dict[str, int]


class MerkleBranch(NamedTuple):
    position: int
    hashes: Sequence[str]


class Source(Protocol):
    """One server's protocol. A malformed answer is a `ValueError`, and a broken link an `OSError`."""

    async def genesis(self) -> str: ...

    async def height(self) -> int: ...

    async def block_times(self, start: int, count: int) -> list[int]: ...

    async def headers(self, start: int, count: int) -> list[bytes]: ...

    async def fee_rate(self, blocks: int) -> float | None:
        """In sat/vB, or None if the server has no estimate."""

    async def history(self, script: bytes) -> History: ...

    async def raw_transaction(self, txid: str) -> bytes | None: ...

    async def transaction_height(self, txid: str) -> int | None: ...

    async def merkle_branch(self, txid: str, height: int) -> MerkleBranch: ...

    async def broadcast(self, tx_hex: str) -> None: ...

    async def drop_link(self) -> None:
        """After a silence, which may mean that the connection is dead without knowing."""

    async def close(self) -> None: ...


def refusal(reason: object) -> ToolError:
    return ToolError(
        f"the chain server refused: {' '.join(str(reason).split())[:200]!r}",
        code="chain_refused",
        hint="If this lasts, try another server with `automorph wallet set --node URL`.",
    )
