"""Putting the guard in front of a Python function."""

import functools
import inspect
from collections.abc import Awaitable, Callable
from contextlib import aclosing
from typing import Any

from automorph_sdk.errors import AutomorphError, PolicyBlockError
from automorph_sdk.guard import context
from automorph_sdk.guard.recorder import Recorder
from automorph_sdk.guard.ticket import AsyncTicket, Ticket

Function = Callable[..., Any]
_BY_NAME = (inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY)


def guarded(
    function: Function,
    name: str,
    readers: dict[str, Function],
    admit: Callable[..., Ticket],
    admit_async: Callable[..., Awaitable[AsyncTicket]],
    recorder: Recorder,
) -> Function:
    """Wrap `function`. Each of `readers` works out one option of `Guard.admit` from the call."""
    signature = inspect.signature(function)
    owner = [first for first in list(signature.parameters)[:1] if first in ("self", "cls")]
    wanted = {option: _parameter_names(reader) for option, reader in readers.items()}

    def describe(args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        bound = signature.bind(*args, **kwargs)
        arguments = named_arguments(bound)
        options: dict[str, Any] = {}
        for option, reader in readers.items():
            names = wanted[option]
            try:
                if names is not None and names <= arguments.keys():
                    options[option] = reader(**{each: arguments[each] for each in names})
                else:
                    options[option] = reader(*bound.args, **bound.kwargs)
            except AutomorphError:
                raise
            except Exception as error:
                reason = f"its {option} function raised {type(error).__name__}"
                facts = {"action": name, "effect": "block", "reasons": [reason], "code": "rule_error"}
                recorder.note("decision", facts, context.current.get().run)
                raise PolicyBlockError(f"{name} is blocked: {reason}: {error}", code="rule_error") from error
        for first in owner:
            del arguments[first]
        return {"arguments": arguments, **options}

    @functools.wraps(function)
    async def awaiting(*args: Any, **kwargs: Any) -> Any:
        async with await admit_async(name, **describe(args, kwargs)):
            return await function(*args, **kwargs)

    @functools.wraps(function)
    def blocking(*args: Any, **kwargs: Any) -> Any:
        with admit(name, **describe(args, kwargs)):
            return function(*args, **kwargs)

    @functools.wraps(function)
    async def streaming(*args: Any, **kwargs: Any) -> Any:
        async with (
            await admit_async(name, **describe(args, kwargs)),
            aclosing(function(*args, **kwargs)) as items,
        ):
            async for item in items:
                yield item

    @functools.wraps(function)
    def yielding(*args: Any, **kwargs: Any) -> Any:
        with admit(name, **describe(args, kwargs)):
            return (yield from function(*args, **kwargs))

    for body in (function, type(function).__call__):
        if inspect.iscoroutinefunction(body):
            return awaiting
        if inspect.isasyncgenfunction(body):
            return streaming
        if inspect.isgeneratorfunction(body):
            return yielding
    return blocking


def named_arguments(bound: inspect.BoundArguments) -> dict[str, Any]:
    """Fill in the defaults, and return the arguments as rules name them: `amount`, not `kwargs.amount`."""
    bound.apply_defaults()
    arguments = dict(bound.arguments)
    for parameter in bound.signature.parameters.values():
        if parameter.kind is parameter.VAR_KEYWORD:
            arguments = arguments.pop(parameter.name) | arguments
    return arguments


def _parameter_names(reader: Function) -> set[str] | None:
    """The arguments that `reader` asks for by name, or None if it takes the call as it comes."""
    parameters = inspect.signature(reader).parameters
    return set(parameters) if all(each.kind in _BY_NAME for each in parameters.values()) else None
