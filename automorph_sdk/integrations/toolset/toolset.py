"""One entry for every call that a model makes."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from contextlib import suppress
from copy import copy
from typing import TYPE_CHECKING, Any

from automorph_sdk.client.async_client import AutomorphClient
from automorph_sdk.client.profile import Profile
from automorph_sdk.client.sync_client import SyncAutomorphClient
from automorph_sdk.common.names import did_you_mean
from automorph_sdk.errors import AutomorphError, InvalidArgumentsError, PolicyBlockError, StoreError
from automorph_sdk.guard import ApprovalPendingError
from automorph_sdk.guard.patterns import compile_patterns
from automorph_sdk.integrations.toolset import policies
from automorph_sdk.integrations.toolset.catalog import INSTRUCTIONS, JOB_TOOLS, MARKET_TOOLS, ModelTool
from automorph_sdk.integrations.toolset.hiring import Hiring
from automorph_sdk.integrations.toolset.market import Market
from automorph_sdk.integrations.toolset.owners import Owners
from automorph_sdk.integrations.toolset.replies import Reply, failure, pending
from automorph_sdk.money.wallet import Wallet
from automorph_sdk.signing.jsontext import JsonObject, checked_json, parse_json
from automorph_sdk.tools.schema import TOOLS, Tool
from automorph_sdk.tools.validation import check_arguments

if TYPE_CHECKING:
    from automorph_sdk.guard.delegation.grants import Grant

Arguments = Mapping[str, Any] | str | None


class Toolset:
    """The marketplace as tools for a model, which never sees the key and cannot approve its own calls.

    `tools` are the names or patterns of those to offer. `wallet` pays for jobs, and is needed only off the
    sandbox. The client stays the caller's to close.
    """

    INSTRUCTIONS = INSTRUCTIONS

    def __init__(
        self,
        client: AutomorphClient | SyncAutomorphClient,
        *,
        tools: Iterable[str] | str = "*",
        wallet: Wallet | None = None,
    ) -> None:
        if isinstance(client, AutomorphClient):
            client = SyncAutomorphClient.wrap(client)
        if not isinstance(client, SyncAutomorphClient):
            raise InvalidArgumentsError(f"expected a client, not a {type(client).__name__}")
        self._blocking = client
        self._client = client.async_client
        if self._client.guard is None:  # Approvals need a store; this is the one that the command line reads.
            self._client = copy(self._client)
            self._client.guard = Profile().open_guard()
        self.guard = self._client.guard
        owners = Owners(self.guard.store)
        self._market = Market(self._client, self.guard, owners)
        self._hiring = Hiring(self._client, self.guard, owners, wallet)
        self.tools = _chosen([*JOB_TOOLS, *MARKET_TOOLS], [tools] if isinstance(tools, str) else list(tools))
        self._checked = {tool.name: _checkable(tool) for tool in self.tools}

    async def call(self, name: str, arguments: Arguments = None, *, grant: Grant | None = None) -> Reply:
        """Run a tool. Errors and pending approvals are replies too. A `grant` limits it to that token's."""
        try:
            if grant and not grant.allows(str(name)):
                raise self._out_of_scope(name, grant)
            given = self._arguments(name, arguments)
            with self.guard.acting(
                details=_caller(grant),
                budgets=grant.accounts if grant else None,
                wait=False,
                fallback=policies.DEFAULT,
            ):
                owner = grant.id if grant else None
                if name in TOOLS:
                    return Reply(await self._market.call(TOOLS[name], given, owner))
                return await self._hiring.call(name, given, owner)
        except ApprovalPendingError as error:
            return Reply(pending(error.approval_id, self.guard.store, self._client.profile))
        except AutomorphError as error:
            return failure(error)

    def call_sync(self, name: str, arguments: Arguments = None, *, grant: Grant | None = None) -> Reply:
        try:
            return self._blocking.run(self.call(name, arguments, grant=grant))
        except AutomorphError as error:
            return failure(error)

    @property
    def agent_id(self) -> str:
        return self._client.agent_id

    def note_refusal(self, name: str, error: AutomorphError, grant: Grant | None) -> None:
        """Journal a call that was stopped before the guard saw it."""
        facts = {"action": str(name)[:128], "effect": "block", "reasons": [str(error)], "code": error.code}
        with suppress(StoreError):
            self.guard.journal.defer("decision", facts | {"details": _caller(grant)})

    def _out_of_scope(self, name: str, grant: Grant) -> PolicyBlockError:
        error = PolicyBlockError(
            f"{name!r:.60} is outside the token's scope",
            code="out_of_scope",
            hint=f"Nothing was sent. This token allows: {' '.join(grant.scope)}.",
        )
        self.note_refusal(name, error, grant)
        return error

    def _arguments(self, name: str, arguments: Arguments) -> JsonObject:
        if not isinstance(name, str) or name not in self._checked:
            raise InvalidArgumentsError(
                f"there is no tool called {name!r:.60}{did_you_mean(name, self._checked)}",
                code="unknown_tool",
                hint="Call one of the tools that you were given.",
            )
        if isinstance(arguments, str):
            arguments = parse_json(arguments.strip() or "{}")
        if not isinstance(arguments, Mapping | None):
            raise InvalidArgumentsError(f"{name}: the arguments must be a JSON object")
        given: JsonObject = _without_nulls(checked_json(dict(arguments or {}))[0])
        try:
            check_arguments(self._checked[name], given)
        except InvalidArgumentsError as error:
            error.hint = "Nothing was sent. Correct the arguments to fit the tool's schema."
            raise
        return given


def _caller(grant: Grant | None) -> JsonObject:
    return {"caller": "model", **(grant.details if grant else {})}


def _chosen(offered: list[ModelTool], patterns: list[str]) -> list[ModelTool]:
    names = [tool.name for tool in offered]
    patterns = [pattern.strip() for pattern in patterns]
    for pattern in patterns:
        if not any(map(compile_patterns([pattern]).match, names)):
            raise InvalidArgumentsError(
                f"no tool for models matches {pattern!r}{did_you_mean(pattern, names)}"
            )
    return [tool for tool in offered if compile_patterns(patterns).match(tool.name)]


def _checkable(tool: ModelTool) -> Tool:
    checkable = Tool({"name": tool.name, "signedInput": False, "signedOutput": False})
    checkable.arguments = tool.parameters
    return checkable


def _without_nulls(value: Any) -> Any:
    """Strict function calling sends null for each optional argument, at any depth."""
    if isinstance(value, dict):
        return {name: _without_nulls(item) for name, item in value.items() if item is not None}
    return [_without_nulls(item) for item in value] if isinstance(value, list) else value
