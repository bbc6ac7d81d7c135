"""The views together, and the parts of the page that the WebSocket carries."""

import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from automorph_sdk.common.commands import command_prefix, home_prefix
from automorph_sdk.dashboard.views.approvals import ApprovalViews
from automorph_sdk.dashboard.views.budgets import budgets
from automorph_sdk.dashboard.views.jobs import JobViews
from automorph_sdk.dashboard.views.money import MoneyViews
from automorph_sdk.dashboard.views.results import ResultViews
from automorph_sdk.dashboard.views.wallet import WalletView
from automorph_sdk.dashboard.wire import PAGE
from automorph_sdk.guard import Guard
from automorph_sdk.guard.notifications.notifier import Notifier
from automorph_sdk.jobs import JobStore
from automorph_sdk.jobs.reputation import SellerRecords


class Views:
    def __init__(
        self,
        guard: Guard,
        name: str,
        policy_path: Path | None,
        wallet_directory: Path | None,
        notifiers: Sequence[Notifier],
    ) -> None:
        self._guard, self._name, self._notifiers = guard, name, notifiers
        self._command = home_prefix() + command_prefix(store=guard.store.location)
        self._sellers = SellerRecords(guard.store)
        self.job_store = JobStore(guard.store)
        self.jobs = JobViews(guard, self.job_store)
        self.approvals = ApprovalViews(guard, self.job_store, self.jobs)
        self.results = ResultViews(self.job_store)
        self.money = MoneyViews(guard, self.job_store)
        #: In the order that the page needs them.
        self.parts: dict[str, Callable[[], Any]] = {
            "about": self._about,
            "halts": lambda: [halt._asdict() for halt in guard.halts()],
            "approvals": self.approvals.pending,
            "needs": self.jobs.needs,
            "jobs": self.jobs.current,
            "runs": self._current_runs,
            "budgets": partial(budgets, guard, policy_path),
            "money": self.money.holdings,
            "wallet": WalletView(wallet_directory).read,
        }

    def _about(self) -> dict[str, Any]:
        """Its `time` always changes, which shows the page that the connection lives."""
        problem = next((each.problem for each in self._notifiers if each.problem), None)
        return {"name": self._name, "time": time.time(), "problem": problem, "command": self._command}

    def job(self, name: str) -> dict[str, Any]:
        [job] = self.jobs.summaries([self.job_store.get(name)])
        return job | {"approvals": self.approvals.history(PAGE, run=job["id"])}

    def runs(self, limit: int, **which: bool) -> list[dict[str, Any]]:
        found = self._guard.runs(limit, **which)
        return [run._asdict() | {"is_job": bool(self.job_store.find(run.id))} for run in found]

    def _current_runs(self) -> list[dict[str, Any]]:
        """The open runs, however old, and then the newest."""
        found = (*self.runs(PAGE, open_only=True, jobs=False), *self.runs(PAGE))
        return list({run["id"]: run for run in found}.values())

    def sellers(self, limit: int, offset: int) -> list[dict[str, Any]]:
        records = self._sellers.list(limit, offset=offset)
        return [record._asdict() | {"mean_price": record.mean_price} for record in records]
