"""Asks the person at the host for an approval, by an elicitation that needs only a yes."""

import secrets
from contextlib import suppress
from typing import Any

import mcp_types as types
from mcp.server.context import ServerRequestContext
from mcp.shared.exceptions import MCPError

from automorph_sdk.errors import AutomorphError, InvalidArgumentsError
from automorph_sdk.guard.admission.approvals import user_name
from automorph_sdk.guard.notifications.messages import describe_request, plain
from automorph_sdk.integrations.toolset import Reply, Toolset

_NOTHING_TO_FILL_IN = {"type": "object", "properties": {}}
_TITLES = {
    "hire": "Hire an agent? Its price goes into escrow.",
    "release_escrow": "Pay the seller for this result? That cannot be undone.",
}
#: A task is shown whole.
_LONGEST_VALUE = 1000
_MOST_OPEN_QUESTIONS = 1000


class Asker:
    def __init__(self, toolset: Toolset) -> None:
        self._toolset, self._guard = toolset, toolset.guard
        #: The approval of each question that the host is to answer by repeating its call.
        self._open: dict[str, str] = {}

    @staticmethod
    def can_ask(context: ServerRequestContext[Any]) -> bool:
        """Only the host that started this process speaks for the person. A token's holder never does."""
        declared = context.session.client_capabilities
        forms = declared.elicitation if declared else None
        return context.request is None and forms is not None and (forms.form is not None or forms.url is None)

    async def ask_now(self, context: ServerRequestContext[Any], pending: Reply) -> bool:
        """Ask during the call, as MCP did until 2025. Return whether the person gave an answer."""
        try:
            answer = await context.session.elicit_form(
                await self._question(pending), _NOTHING_TO_FILL_IN, context.request_id
            )
        except (MCPError, ValueError):
            return False
        return await self._record(str(pending.approval_id), answer)

    async def ask_by_repeat(self, pending: Reply) -> types.InputRequiredResult:
        """Have the host ask, and then repeat its call with the answer."""
        if len(self._open) >= _MOST_OPEN_QUESTIONS:
            del self._open[next(iter(self._open))]
        self._open[key := secrets.token_hex(16)] = str(pending.approval_id)
        form = types.ElicitRequestFormParams(
            message=await self._question(pending), requested_schema=_NOTHING_TO_FILL_IN
        )
        return types.InputRequiredResult(input_requests={key: types.ElicitRequest(params=form)})

    async def take_answers(self, params: types.CallToolRequestParams) -> bool:
        """Record the answers that a repeated call brings. Return False if a question was dismissed."""
        answered = [
            await self._record(self._open.pop(key), answer)
            for key, answer in (params.input_responses or {}).items()
            if key in self._open and isinstance(answer, types.ElicitResult)
        ]
        return all(answered)

    async def _record(self, approval_id: str, answer: types.ElicitResult) -> bool:
        if answer.action == "cancel":  # It stays open for the terminal or the dashboard.
            return False
        approvals = self._guard.approvals
        decide = approvals.approve if answer.action == "accept" else approvals.deny
        with suppress(InvalidArgumentsError):  # It has lapsed, or was answered elsewhere.
            await self._guard.store.call(decide, approval_id, by=f"{user_name()}, in the host")
        return True

    async def _question(self, pending: Reply) -> str:
        approval = await self._guard.store.call(self._guard.approvals.get, str(pending.approval_id))
        lines = [_TITLES.get(approval.action, f"Allow {plain(approval.action)}?")]
        lines += describe_request(approval._asdict(), self._guard.store.location, _LONGEST_VALUE)
        if job_id := pending.data.get("job_id"):
            with suppress(AutomorphError):
                job = await self._toolset.jobs.open(job_id, None)
                # An approval names a result only by its digest, since it is journalled.
                if job.record.digest and job.record.digest == approval.details.get("about", {}).get("digest"):
                    lines.append(f"The seller's result: {plain(job.result, _LONGEST_VALUE)}")
                if job.record.play_money:
                    lines.append("This is the sandbox's play money.")
        return "\n".join(lines)
