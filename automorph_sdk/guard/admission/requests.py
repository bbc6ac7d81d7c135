"""Checks the arguments of `Guard.admit`, and turns them into the call that the guard judges."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypedDict

from automorph_sdk.actions.action import Action
from automorph_sdk.common.amounts import Quantity
from automorph_sdk.common.names import refuse_unknown_options
from automorph_sdk.errors import InvalidArgumentsError
from automorph_sdk.guard.admission.judging import Handling
from automorph_sdk.guard.admission.long_arguments import LongArguments
from automorph_sdk.guard.admission.once import key_digest
from automorph_sdk.guard.call import Call, MoneyReader, Spend, payment, printable
from automorph_sdk.ledger.ledger import PaymentFields


class AdmitOptions(TypedDict, total=False):
    """The options of `Guard.admit`."""

    #: What the call spends, as (amount, unit). A step of a job gives a `Spend`, with its stage.
    spend: tuple[Quantity | float, str] | Spend | None
    #: Finds the money in the answer that `Ticket.succeeded` is given.
    read_money: MoneyReader
    #: The job whose hold the spend draws on.
    job: str | None
    #: With False the spend is judged but not counted, for work whose steps each ask again.
    reserve: bool
    #: The ledger rows that the spend is split into. Their caller posts or frees them, and not the ticket.
    payments: Sequence[PaymentFields]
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
    #: The work that was begun on these arguments. The journal then keeps digests of their long texts.
    long_arguments: LongArguments | None


def declared_call(
    action: Action | str, arguments: Mapping[str, Any] | None, options: AdmitOptions
) -> tuple[Call, Handling]:
    """A bare name declares an ordinary write, whatever the name is."""
    refuse_unknown_options(options, AdmitOptions.__annotations__)
    if not isinstance(action, Action):
        action = Action(printable(action, "an action's name"))
    spend, refunds = options.get("spend"), action.refunds or options.get("refunds", False)
    if not isinstance(spend, Spend | None):
        spend = payment(spend, options.get("job"))
    if refunds and spend and spend.stage != "refund":
        raise InvalidArgumentsError("a refund passes the halt, so it cannot spend")
    if not isinstance(arguments, Mapping | None):
        raise InvalidArgumentsError(f"arguments must be a mapping, not a {type(arguments).__name__}")
    secret = options.get("secret_fields", ())
    call = Call(
        action.name,
        arguments or {},
        spend,
        action.writes,
        refunds,
        action.allowed_unless_listed,
        action.step,
        action.server,
    )
    return call, Handling(
        action,
        secret_fields=(*action.secret_fields, *((secret,) if isinstance(secret, str) else secret)),
        read_money=options.get("read_money"),
        reserve=options.get("reserve", True),
        payments=options.get("payments", ()),
        key=key_digest(action.name, options["key"]) if "key" in options else None,
        require_approval=options.get("require_approval"),
        own_address=refunds and options.get("own_address", False),
        spend_declared=spend is not None or options.get("spend_declared", True),
        long_arguments=options.get("long_arguments"),
    )
