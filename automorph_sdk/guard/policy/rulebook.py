"""A policy compiled for deciding. Nothing here does I/O or needs pydantic."""

from collections.abc import Iterable
from functools import lru_cache
from typing import TYPE_CHECKING, NamedTuple

from automorph_sdk.guard.call import STRICTNESS, Call, Check, Decision, Effect, RuleError, Spend, blocked
from automorph_sdk.guard.patterns import compile_patterns, deletes

if TYPE_CHECKING:
    from automorph_sdk.guard.policy.policy import Budget, Policy

_LISTS: tuple[Effect, ...] = ("block", "review", "monitor", "allow")


class _Plan(NamedTuple):
    """All that follows from an action's name alone. Rules are named by their index."""

    listed: Effect | None
    #: The decision when no money moves and no rule fires.
    plain: Decision
    rules: list[int]
    on_risk: list[tuple[int, int]]


class Rulebook:
    def __init__(self, policy: "Policy | None", checks: Iterable[Check] = ()) -> None:
        self.policy = policy
        self.digest = policy.digest if policy else None
        self.redact = tuple(policy.redact) if policy else ()
        self.budgets: dict[str, Budget] = {budget.unit: budget for budget in policy.budget} if policy else {}
        self._checks = tuple(checks)
        self._unknown: Effect = policy.unknown if policy else "allow"
        self._lists = [(effect, compile_patterns(getattr(policy, effect))) for effect in _LISTS if policy]
        self._rules = policy.rule if policy else ()
        self._scopes = [compile_patterns(rule.actions) for rule in self._rules]
        self._triggers = {
            index: rule.compile() for index, rule in enumerate(self._rules) if rule.kind != "risk"
        }
        self._tightest = {
            unit: min(limits)
            for unit, budget in self.budgets.items()
            if (limits := [n for n in (budget.per_call, budget.per_day, budget.total) if n is not None])
        }
        self._plan = lru_cache(maxsize=4096)(self._make_plan)

    def decide(self, call: Call) -> Decision:
        """Judge a call. An error inside a rule blocks it."""
        try:
            return self._decide(call)
        except Exception as error:
            # Another error's words may quote a secret argument, and reasons are journalled.
            cause = error if type(error) is RuleError else type(error).__name__
            return blocked(f"a rule could not judge it: {cause}", "rule_error")

    def _decide(self, call: Call) -> Decision:
        plan, spend = self._plan(call.action, call.writes, call.refunds), call.spend
        risk, risk_reasons = plan.plain.risk, plan.plain.risk_reasons
        findings: list[tuple[Effect, str]] = []
        if spend is not None and spend.stage != "refund":
            points, reason = self._risk_of(spend)
            risk, risk_reasons = risk + points, (*risk_reasons, reason)
            if self.budgets and spend.is_new_money and spend.amount and spend.unit not in self.budgets:
                findings.append(("monitor", f"no budget covers {spend.unit}"))
        for index in plan.rules:
            if fired := self._triggers[index](call):
                rule = self._rules[index]
                findings.append((rule.then, rule.name or fired))
                if rule.risk:
                    risk, risk_reasons = risk + rule.risk, (*risk_reasons, fired)
        risk = min(risk, 100)
        for threshold, index in plan.on_risk:
            if risk < threshold:
                break
            rule = self._rules[index]
            findings.append((rule.then, rule.name or f"its risk is {risk}: {', '.join(risk_reasons)}"))
        for check in self._checks:
            findings += _ask(check, call, risk)
        if not findings:
            return Decision(plan.plain.effect, plan.plain.reasons, risk, risk_reasons, plan.plain.alerts)
        if plan.listed or all(effect != "allow" for effect, _ in findings):
            findings.insert(0, (plan.plain.effect, plan.plain.reasons[0]))
        return _strictest(findings, risk, risk_reasons)

    def _risk_of(self, spend: Spend) -> tuple[int, str]:
        if spend.amount is None:
            return 55, "it moves an unknown amount"
        if spend.amount == 0:
            return 0, "it is free"
        limit = self._tightest.get(spend.unit or "")
        if limit is None:
            return 40, "it spends with no budget"
        share = 100 * spend.amount // max(limit, 1)
        return 25 + 30 * min(share, 100) // 100, f"it spends {share}% of the tightest limit"

    def _make_plan(self, action: str, writes: bool, refunds: bool) -> _Plan:
        name = action.strip().casefold()
        listed = next((effect for effect, pattern in self._lists if pattern.match(name)), None)
        if listed:
            reason = f"it is on the {listed} list"
        else:
            reason = "no list names it" if self.policy else "there is no policy"
        factors = [
            (10 * writes, "it writes"),
            (40 * (writes and deletes(action)), "it deletes"),
            (15 * (self.policy is not None and listed is None), reason),
        ]
        plain = _strictest(
            [(listed or self._unknown, reason)],
            sum(points for points, _ in factors),
            tuple(why for points, why in factors if points),
        )
        rules, on_risk = [], []
        for index, rule in enumerate(self._rules):
            if not (self._scopes[index].match(name) and rule.concerns(action, writes, refunds)):
                continue
            if rule.kind == "risk":
                on_risk.append((rule.at_least, index))
            else:
                rules.append(index)
        return _Plan(listed, plain, rules, sorted(on_risk))


def _ask(check: Check, call: Call, risk: int) -> list[tuple[Effect, str]]:
    name = getattr(check, "__name__", type(check).__name__)
    try:
        effect = check(call, risk)
    except Exception as error:
        raise RuleError(f"{name} raised {type(error).__name__}") from error
    if effect is None:
        return []
    if not isinstance(effect, str) or effect not in STRICTNESS:
        raise RuleError(f"{name} must return None or one of {', '.join(STRICTNESS)}")
    return [(effect, f"the check {name} says so")]


def _strictest(findings: list[tuple[Effect, str]], risk: int, risk_reasons: tuple[str, ...]) -> Decision:
    reasons: dict[Effect, tuple[str, ...]] = {}
    for effect, reason in findings:
        reasons[effect] = (*reasons.get(effect, ()), reason)
    effect = max(reasons, key=STRICTNESS.__getitem__)
    return Decision(effect, reasons[effect], risk, risk_reasons, reasons.get("monitor", ()))
