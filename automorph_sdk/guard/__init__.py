"""Limits on what an agent may do: policy, budgets, approvals and the halt."""

from typing import TYPE_CHECKING

from automorph_sdk._lazy import lazy_exports

if TYPE_CHECKING:
    from automorph_sdk.guard.approvals import Approval, ApprovalPendingError
    from automorph_sdk.guard.budgets import BudgetStatus, Reservation
    from automorph_sdk.guard.call import Call, Decision, Spend
    from automorph_sdk.guard.conditions import When
    from automorph_sdk.guard.guard import Guard
    from automorph_sdk.guard.policy import Budget, Policy
    from automorph_sdk.guard.rules import (
        BusinessHours,
        Condition,
        MaxSpend,
        NoDeletes,
        PersonalData,
        Recipients,
        Risk,
    )
    from automorph_sdk.guard.runs import Run, RunInfo
    from automorph_sdk.guard.switch import Halt
    from automorph_sdk.guard.ticket import AsyncTicket, Ticket

__all__ = [
    "Approval",
    "ApprovalPendingError",
    "AsyncTicket",
    "Budget",
    "BudgetStatus",
    "BusinessHours",
    "Call",
    "Condition",
    "Decision",
    "Guard",
    "Halt",
    "MaxSpend",
    "NoDeletes",
    "PersonalData",
    "Policy",
    "Recipients",
    "Reservation",
    "Risk",
    "Run",
    "RunInfo",
    "Spend",
    "Ticket",
    "When",
]

__getattr__ = lazy_exports(
    __name__,
    {
        "approvals": ["Approval", "ApprovalPendingError"],
        "budgets": ["BudgetStatus", "Reservation"],
        "call": ["Call", "Decision", "Spend"],
        "conditions": ["When"],
        "switch": ["Halt"],
        "guard": ["Guard"],
        "policy": ["Budget", "Policy"],
        "rules": [
            "BusinessHours",
            "Condition",
            "MaxSpend",
            "NoDeletes",
            "PersonalData",
            "Recipients",
            "Risk",
        ],
        "runs": ["Run", "RunInfo"],
        "ticket": ["AsyncTicket", "Ticket"],
    },
)
