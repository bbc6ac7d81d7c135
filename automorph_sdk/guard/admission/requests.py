"""From what a caller passes to the call that the guard judges."""

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, TypedDict

from automorph_sdk.common.amounts import Quantity
from automorph_sdk.common.names import refuse_unknown_options
from automorph_sdk.errors import InvalidArgumentsError
from automorph_sdk.guard.admission.judging import Handling
from automorph_sdk.guard.admission.once import key_digest
from automorph_sdk.guard.budgets.marketplace import Quote, Reader, route_of, spend_of
from automorph_sdk.guard.call import UNLISTED_ARE_ALLOWED, Call, payment, printable

if TYPE_CHECKING:
    from automorph_sdk.tools import Tool


class AdmitOptions(TypedDict, total=False):
    """The options of `Guard.admit`."""

    #: What the call spends, as (amount, unit).
    spend: tuple[Quantity | float, str] | None
    #: The job whose hold the spend draws on.
    job: str | None
    #: With False the spend is judged but not counted, for work whose steps each ask again.
    reserve: bool
    #: Admit the action at most once for this value, over restarts. A repeat raises `RepeatedCallError`.
    key: object
    #: A reason to ask a person, whatever the policy says.
    require_approval: str | None
    #: The call takes money back, so it passes the halt and needs no store.
    refunds: bool
    #: The refund goes to the agent's own address, so no policy can stop it.
    own_address: bool
    #: Arguments to keep out of the journal.
    secret_fields: Iterable[str]
    #: With False, arguments that look like money block the call, if the policy limits spending.
    spend_declared: bool


def named_call(
    action: str, arguments: Mapping[str, Any] | None, options: AdmitOptions
) -> tuple[Call, Handling]:
    refuse_unknown_options(options, AdmitOptions.__annotations__)
    action, spend = printable(action, "an action's name"), options.get("spend")
    refunds, reserve = options.get("refunds", False), options.get("reserve", True)
    if refunds and spend is not None:
        raise InvalidArgumentsError("a refund passes the halt, so it cannot spend")
    if not isinstance(arguments, Mapping | None):
        raise InvalidArgumentsError(f"arguments must be a mapping, not a {type(arguments).__name__}")
    # A program may have its own action called "refund" or "hire", to which `unknown` must go on applying.
    is_builtin = {"refund": refunds, "hire": not reserve}.get(action, action in UNLISTED_ARE_ALLOWED)
    money = None if spend is None else payment(spend, options.get("job"))
    secret = options.get("secret_fields", ())
    return Call(action, arguments or {}, money, True, refunds, is_builtin), Handling(
        secret_fields=(secret,) if isinstance(secret, str) else tuple(secret),
        reserve=reserve,
        key=key_digest(action, options["key"]) if "key" in options else None,
        require_approval=options.get("require_approval"),
        own_address=refunds and options.get("own_address", False),
        spend_declared=spend is not None or options.get("spend_declared", True),
        is_public=is_builtin and action == "hire",
    )


def tool_call(tool: "Tool", arguments: Mapping[str, Any], quote: Quote) -> tuple[Call, Handling]:
    route = route_of(tool, quote)
    call = Call(tool.name, arguments, spend_of(route, arguments), tool.writes, tool.refunds)
    return call, Handling(tuple(tool.secret_fields), route, is_public=True)


async def with_bidder(arguments: Mapping[str, Any], read: Reader) -> Mapping[str, Any]:
    """Name the agent whose bid is being accepted, so that a list of recipients can judge them."""
    bid = await read("get_bid", {name: arguments.get(name) for name in ("bid_id", "agent")})
    return {**arguments, "provider": bid.get("bidderAgent") or "unknown"}
