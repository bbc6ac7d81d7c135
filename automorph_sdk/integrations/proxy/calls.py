"""Checks a proxied tool call with the guard, sends it once, and records how it ended."""

import asyncio
import time
from collections.abc import Iterator
from contextlib import contextmanager
from hashlib import sha256
from typing import TYPE_CHECKING, NamedTuple

from automorph_sdk.client.transport.base import Delivery, TransportError
from automorph_sdk.client.transport.session import rpc_error
from automorph_sdk.common.commands import command_line
from automorph_sdk.errors import (
    AutomorphError,
    ConnectionFailedError,
    GuardError,
    InvalidArgumentsError,
    OutcomeUnknownError,
    PolicyBlockError,
    ToolError,
)
from automorph_sdk.exchange.secrets import HomeSecrets
from automorph_sdk.guard import ApprovalPendingError, AsyncTicket, Guard
from automorph_sdk.guard.admission.long_arguments import LongArguments
from automorph_sdk.guard.policy.values import exact_text
from automorph_sdk.integrations.proxy.catalogue import Catalogue
from automorph_sdk.integrations.proxy.declaring import Declaration, declare
from automorph_sdk.integrations.proxy.host import Host
from automorph_sdk.integrations.proxy.messages import (
    INVALID_PARAMS,
    INVALID_REQUEST,
    HostMessage,
    Message,
    as_object,
    client_meta,
    error_response,
    members_of,
)
from automorph_sdk.integrations.proxy.naming import check_names
from automorph_sdk.integrations.proxy.upstream import Upstream, log
from automorph_sdk.integrations.questions import Questions
from automorph_sdk.integrations.replies import Replies, Reply
from automorph_sdk.signing.jsontext import JsonObject, parse_json

if TYPE_CHECKING:
    from automorph_sdk.guard.policy.policy import Policy

_MOST_UNFINISHED = 1000
#: How long a copy of the home's secrets is used, before keys that were made since are read too.
_SECRETS_SECONDS = 10
_UNDECLARED_HINT = "Nothing was run. A person can add a [[spend]] table for this tool to the policy."


class Settings(NamedTuple):
    #: The name by which the policy and the pins know the server.
    server: str
    profile: str | None = None
    ask_in_host: bool = False


class _Call(NamedTuple):
    """A tool call: the request as it will be sent, and its parameters."""

    request: Message
    params: JsonObject
    long_arguments: LongArguments | None


class Calls:
    """Answers the host's tool calls."""

    def __init__(
        self, guard: Guard, settings: Settings, host: Host, upstream: Upstream, catalogue: Catalogue
    ) -> None:
        self._guard, self._server, self._profile = guard, settings.server, settings.profile
        self._host, self._upstream, self._catalogue = host, upstream, catalogue
        self._replies = Replies(guard.store.location, settings.profile)
        self._questions = Questions(guard) if settings.ask_in_host else None
        self._details = {"caller": "model", "server": settings.server}
        self._secrets, self._secrets_read = HomeSecrets(), time.monotonic()
        #: The tickets of calls whose server has asked for input, which the host brings by repeating the call.
        self._unfinished: dict[str, AsyncTicket] = {}
        #: For each tool, the policy and the list of tools with which its names last passed their check.
        self._checked: dict[str, tuple[Policy, tuple[str, ...]]] = {}

    async def answer(self, request: HostMessage) -> Message | None:
        """Return the response, or None if the host has it already."""
        params = as_object(request.get("params"))
        if not isinstance(params.get("name"), str) or not isinstance(params.get("arguments"), dict | None):
            return error_response(
                request.id, INVALID_PARAMS, "a call needs a name, and an object of arguments"
            )
        try:
            return await self._answer_with_approvals(request, params)
        except ApprovalPendingError as error:
            reply: Reply = self._replies.pending(error.approval_id)
        except AutomorphError as error:
            if error.code == "spend_undeclared":
                error.hint = _UNDECLARED_HINT
            reply = self._replies.failure(error)
        if "task" in params:  # Its host expects a task, and could not read a tool's result.
            return error_response(request.id, INVALID_REQUEST, reply.text)
        # Without structured content, which a host would check against the tool's own schema.
        result = {"content": [{"type": "text", "text": reply.text}], "isError": True}
        return Message.of(
            id=request.id, result=result | ({"resultType": "complete"} if client_meta(params) else {})
        )

    async def _answer_with_approvals(self, request: HostMessage, params: JsonObject) -> Message | None:
        """Make the call, and again after each answer that the person gives in the host."""
        questions = self._questions if self._host.can_ask_person(params) else None
        if questions and not await questions.take_answers(_remove_our_answers(params, questions)):
            questions = None
        long_arguments = LongArguments.if_long(params.get("arguments") or {})
        call = _Call(request.written_anew(), params, long_arguments)
        while True:
            try:
                return await self._call(call)
            except ApprovalPendingError as pending:
                if not questions:
                    raise
                approval = await self._guard.store.call(self._guard.approvals.get, pending.approval_id)
                form = questions.form(approval)
                if client_meta(params):
                    asked = questions.input_requests(approval.id, form)
                    result = {"resultType": "input_required", "inputRequests": asked}
                    return Message.of(id=request.id, result=result)
                if not await questions.record(approval.id, await self._host.elicit(form)):
                    raise

    async def _call(self, call: _Call) -> Message | None:
        ticket = await self._admit(call)
        request, params, delivery = call.request, call.params, Delivery()
        try:
            response = await self._send(request, params, ticket, delivery)
        except BaseException as error:
            if isinstance(error, TransportError):
                error = self._unanswered(error, may_have_run=delivery.may_have_run)
            never_left = isinstance(error, asyncio.CancelledError) and not delivery.may_have_run
            await (ticket.cancel() if never_left else ticket.failed(error))
            note = self._warn_of_reservation(ticket) if delivery.may_have_run else None
            if note and isinstance(error, OutcomeUnknownError):
                error.hint = f"{error.hint} {note}"
            raise error from None
        if not ticket.call.spend:  # No budget depends on its outcome, so the host need not wait for that.
            self._host.send(response)
            await self._report(ticket, params, response)
            return None
        is_in_doubt = await self._report(ticket, params, response)
        note = self._warn_of_reservation(ticket) if is_in_doubt else None
        return _with_note(response, note) if note else response

    async def _admit(self, call: _Call) -> AsyncTicket:
        request, params, long_arguments = call
        with self._journalling_refusal(params):
            self._refuse_own_secrets(request)
            tool = await self._find(params["name"], params)
        is_continued = "inputResponses" in params or "requestState" in params
        if is_continued and (ticket := self._unfinished.pop(_round_key(params, params), None)):
            return ticket
        # The guard reads the policy as it decides. If a new one declares the call otherwise, ask again.
        guard, arguments = self._guard, params.get("arguments") or {}
        while True:
            policy, declared = guard.last_read_policy, None
            try:
                with self._journalling_refusal(params):
                    action, options = declared = self._declare(policy, tool, arguments)
                with guard.acting(details=self._details, wait=False):
                    ticket = await guard.admit_async(
                        action, arguments, **options | {"long_arguments": long_arguments}
                    )
            except GuardError as error:
                is_current = await guard.store.call(lambda: guard.policy) is policy
                if not (is_current or self._still_holds(declared, tool, arguments)):
                    continue
                if error.code == "bad_policy":  # It is for the operator to mend.
                    log.warning("%s. %s", error, error.hint)
                raise
            if guard.last_read_policy is policy or self._still_holds(declared, tool, arguments):
                return ticket
            await ticket.cancel()

    def _declare(self, policy: "Policy | None", tool: JsonObject, arguments: JsonObject) -> Declaration:
        self._check_names(policy, tool["name"])
        return declare(policy, self._server, tool, arguments)

    def _still_holds(self, declared: Declaration | None, tool: JsonObject, arguments: JsonObject) -> bool:
        try:
            return declared == self._declare(self._guard.last_read_policy, tool, arguments)
        except AutomorphError:
            return False

    def _check_names(self, policy: "Policy | None", tool: str) -> None:
        tools, checked = self._catalogue.names, self._checked.get(tool)
        if policy is None or (checked and checked[0] is policy and checked[1] is tools):
            return
        check_names(policy, self._server, tool, tools)
        self._checked[tool] = (policy, tools)

    @contextmanager
    def _journalling_refusal(self, params: JsonObject) -> Iterator[None]:
        try:
            yield
        except AutomorphError as error:
            self._guard.note_refusal(f"{self._server}.{params['name']}", error, self._details)
            raise

    def _refuse_own_secrets(self, request: Message) -> None:
        if time.monotonic() > self._secrets_read + _SECRETS_SECONDS:
            self._secrets, self._secrets_read = HomeSecrets(), time.monotonic()
        if self._secrets.are_in_text(memoryview(request.members["params"])):
            raise PolicyBlockError(
                "the call holds one of the agent's own keys or passwords",
                code="private_key",
                hint="Nothing was sent. Take it out.",
            )

    async def _find(self, name: str, params: JsonObject) -> JsonObject:
        try:
            return await self._catalogue.find(name, params)
        except TransportError as error:
            raise self._unanswered(error, may_have_run=False) from error

    async def _send(
        self, request: Message, params: JsonObject, ticket: AsyncTicket, delivery: Delivery
    ) -> Message:
        async def check() -> None:
            await self._find(params["name"], params)  # The tool may have changed since it was admitted.
            await ticket.require_not_halted()

        await check()
        return await self._upstream.request_in_any_session(request, delivery, check)

    def _unanswered(self, error: TransportError, *, may_have_run: bool) -> AutomorphError:
        message = f"the server {self._server} gave no answer: {error}"
        if may_have_run:
            return OutcomeUnknownError(message, hint="The call may have run. Find out before you repeat it.")
        return ConnectionFailedError(message, code=error.code, hint="The call did not run.")

    async def _report(self, ticket: AsyncTicket, params: JsonObject, response: Message) -> bool:
        """Record how the call ended, and return whether it is in doubt.

        A tool can fail after it has spent, so only a refusal of the request itself frees a reservation.
        """
        if "error" in response.members:
            refusal = rpc_error({"error": response.get("error")})
            failure = ToolError if refusal and refusal.proves_refusal() else OutcomeUnknownError
            await ticket.failed(failure("the server answered with an error"))
            return failure is OutcomeUnknownError
        result = _outline(response)
        if result.get("resultType") == "input_required":
            if len(self._unfinished) >= _MOST_UNFINISHED:
                del self._unfinished[next(iter(self._unfinished))]
            self._unfinished[_round_key(params, result)] = ticket
        elif result.get("isError") is True:
            await ticket.failed(OutcomeUnknownError("the tool reported an error", code="refused"))
            return True
        else:
            await ticket.succeeded()
        return False

    def _warn_of_reservation(self, ticket: AsyncTicket) -> str | None:
        """Log that a call in doubt still counts against the budget, and return that note for the model."""
        if not (ticket.call.spend and ticket.call.spend.amount):
            return None
        free = command_line(
            "budget", "free", ticket.id, profile=self._profile, store=self._guard.store.location
        )
        note = (
            f"{ticket.call.action} may have spent before it failed, so {ticket.call.spend} stays reserved. "
            f"If it spent nothing, a person can run `{free}`."
        )
        log.warning("%s", note)
        return note


def _with_note(response: Message, note: str) -> Message:
    """Add the note after the server's own words."""
    note = f"automorph proxy: {note}"
    if isinstance(message := (error := as_object(response.get("error"))).get("message"), str):
        return response.replace(error=error | {"message": f"{message} ({note})"})
    if isinstance(content := (result := as_object(response.get("result"))).get("content"), list):
        return response.replace(result=result | {"content": [*content, {"type": "text", "text": note}]})
    return response


def _outline(response: Message) -> JsonObject:
    """Parse only the members of a result that say how the call ended."""
    try:
        members = members_of(response.members["result"])
        return {
            name: parse_json(bytes(members[name]))
            for name in ("resultType", "isError", "requestState")
            if name in members
        }
    except InvalidArgumentsError:
        return {"isError": True}


def _round_key(params: JsonObject, holder_of_state: JsonObject) -> str:
    """Identify a call together with the state that its server gave it."""
    call = (params["name"], params.get("arguments") or {}, holder_of_state.get("requestState"))
    return sha256(exact_text(call).encode()).hexdigest()


def _remove_our_answers(params: JsonObject, questions: Questions) -> dict[str, object]:
    """Take the answers to the proxy's own questions out of a call, and return their actions."""
    responses = as_object(params.get("inputResponses"))
    ours = {
        key: as_object(responses.pop(key)).get("action") for key in list(responses) if questions.is_open(key)
    }
    if ours and not responses:
        del params["inputResponses"]
    return ours
