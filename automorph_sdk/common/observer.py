"""The one place that calls, retries, job steps and payments report to. It feeds logging and OpenTelemetry.

Pass only ids, states, amounts and error codes: never a task, a result, a key or a URL with a password.
"""

import json
import logging
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from functools import lru_cache
from hashlib import sha256
from typing import Any, NamedTuple

from automorph_sdk.common.times import timestamp

SCOPE = "automorph_sdk"
_MAX_TEXT = 300

_calls, _jobs, _payments = (logging.getLogger(f"{SCOPE}.{name}") for name in ("calls", "jobs", "payments"))

Fields = dict[str, str | int | float]


def call(tool: str, seconds: float, outcome: str) -> None:
    """Report a call that has just ended. `outcome` is "ok" or an error's code."""
    if _calls.isEnabledFor(logging.DEBUG):
        _log(_calls, logging.DEBUG, "call", _fields(tool=tool, seconds=round(seconds, 4), outcome=outcome))
    if telemetry := _telemetry():
        from opentelemetry.trace import SpanKind, StatusCode

        attributes = _attributes(_fields(tool=tool, outcome=outcome))
        telemetry.call_duration.record(seconds, attributes)
        began = time.time_ns() - int(seconds * 1e9)
        span = telemetry.tracer.start_span(
            attributes["automorph.tool"], kind=SpanKind.CLIENT, attributes=attributes, start_time=began
        )
        if outcome != "ok":
            span.set_status(StatusCode.ERROR, attributes["automorph.outcome"])
        span.end()


def retry(what: str, attempt: int, cause: object) -> None:
    """Report that `what` will be tried again. Of an exception, only its code or class is kept."""
    reason = _code(cause) if isinstance(cause, BaseException) else cause
    _report(_calls, logging.DEBUG, "retry", what=what, attempt=attempt, cause=reason)


def step(job_id: str, role: str, state: str, step: str, detail: str | None = None) -> None:
    """Report a step of a job, and the state that it left the job in."""
    _report(_jobs, logging.INFO, "step", job=job_id, role=role, state=state, step=step, detail=detail or None)


def payment(job_id: str | None, purpose: str, amount: int, chain: str, txid: str | None) -> None:
    """Report money that has moved, in base units."""
    _report(
        _payments, logging.INFO, "payment", job=job_id, purpose=purpose, amount=amount, chain=chain, txid=txid
    )
    if telemetry := _telemetry():
        telemetry.paid.add(float(abs(amount)), _attributes(_fields(purpose=purpose, chain=chain)))


def service(name: str, state: str, health: str | None = None) -> None:
    """Report that a worker, seller or gateway has started or stopped."""
    _report(
        logging.getLogger(f"{SCOPE}.service"),
        logging.INFO,
        "service",
        service=name,
        state=state,
        health=health,
    )


def trace_id(job_id: str) -> int:
    """Return the id of a job's trace, which is the same in every process."""
    return int.from_bytes(sha256(job_id.encode()).digest()[:16])


@contextmanager
def job_span(job_id: str, name: str) -> Iterator[None]:
    """Make the block a span of the job's one trace, linked to the caller's own span if there is one."""
    if not (telemetry := _telemetry()):
        yield
        return
    from opentelemetry import trace

    ours, current = trace_id(job_id), trace.get_current_span().get_span_context()
    parent, links = None, []
    if current.trace_id != ours:
        root = trace.SpanContext(ours, ours >> 64, True, trace.TraceFlags(trace.TraceFlags.SAMPLED))
        parent = trace.set_span_in_context(trace.NonRecordingSpan(root))
        links = [trace.Link(current)] if current.is_valid else []
    # An exception's message can hold a task or a result, so only its code is recorded.
    with telemetry.tracer.start_as_current_span(
        name,
        parent,
        attributes={"automorph.job": job_id},
        links=links,
        record_exception=False,
        set_status_on_exception=False,
    ) as span:
        try:
            yield
        except Exception as error:
            span.set_status(trace.StatusCode.ERROR, _code(error))
            raise


def log_to_stderr(level: int | str = logging.INFO, json: bool = False) -> None:
    """Write the SDK's records from `level` up to stderr, a line each. A later call replaces this one."""
    logger = logging.getLogger(SCOPE)
    logger.handlers = [handler for handler in logger.handlers if not isinstance(handler, StderrHandler)]
    logger.addHandler(StderrHandler(json))
    logger.setLevel(level.upper() if isinstance(level, str) else level)
    logger.propagate = False


def logs_json() -> bool:
    """Whether stderr is read by a program, so that nothing but log records belongs there."""
    handlers = logging.getLogger(SCOPE).handlers
    return any(isinstance(handler, StderrHandler) and handler.as_json for handler in handlers)


class StderrHandler(logging.Handler):
    """Writes a record as one line of text or JSON, whatever its message holds."""

    def __init__(self, as_json: bool) -> None:
        super().__init__()
        self.as_json = as_json

    def emit(self, record: logging.LogRecord) -> None:
        try:
            sys.stderr.write(f"{self.format(record)}\n")
            sys.stderr.flush()
        except Exception:
            self.handleError(record)

    def format(self, record: logging.LogRecord) -> str:
        when, message = timestamp(datetime.fromtimestamp(record.created, UTC)), record.getMessage()
        traceback = logging.Formatter().formatException(record.exc_info) if record.exc_info else ""
        if not self.as_json:
            lines = [f"{when} {record.levelname} {message}", *traceback.splitlines()]
            return "\n    ".join(map(_printable, lines))
        line = {"time": when, "level": record.levelname.lower(), "logger": record.name, "message": message}
        line |= getattr(record, "automorph", {})
        if "job" in line:
            line["trace_id"] = f"{trace_id(line['job']):032x}"
        return json.dumps(line | {"traceback": traceback} if traceback else line)


def _report(logger: logging.Logger, level: int, event: str, **values: object) -> None:
    if logger.isEnabledFor(level):
        _log(logger, level, event, _fields(**values))
    if _telemetry():
        from opentelemetry.trace import get_current_span

        if (span := get_current_span()).is_recording():
            span.add_event(event, _attributes(_fields(**values)))


def _log(logger: logging.Logger, level: int, event: str, fields: Fields) -> None:
    pairs = " ".join(f"{name}={_quoted(str(value))}" for name, value in fields.items())
    logger.log(level, "%s %s", event, pairs, extra={"automorph": {"event": event, **fields}})


def _fields(**values: object) -> Fields:
    return {
        name: value
        if isinstance(value, int | float)
        else _printable(str(getattr(value, "value", value))[:_MAX_TEXT])
        for name, value in values.items()
        if value is not None
    }


def _attributes(fields: Fields) -> dict[str, Any]:
    # OpenTelemetry's integers have 64 bits, and an amount in wei can need more.
    return {
        f"automorph.{name}": str(value) if isinstance(value, int) and value.bit_length() > 63 else value
        for name, value in fields.items()
    }


def _printable(text: str) -> str:
    """Escape whatever could start a new line or steer a terminal."""
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False) if any(mark in text for mark in ' "=') else text


def _code(error: BaseException) -> str:
    code = getattr(error, "code", None)
    return code if isinstance(code, str) else type(error).__name__


class _Telemetry(NamedTuple):
    tracer: Any
    call_duration: Any
    paid: Any


def _telemetry() -> _Telemetry | None:
    # Only the OpenTelemetry SDK exports anything, and whoever has set it up has imported it.
    return _instruments() if "opentelemetry.sdk" in sys.modules else None


@lru_cache(maxsize=1)
def _instruments() -> _Telemetry:
    from opentelemetry import metrics, trace

    meter = metrics.get_meter(SCOPE)
    return _Telemetry(
        trace.get_tracer(SCOPE),
        meter.create_histogram(
            "automorph.call.duration",
            "s",
            "How long marketplace calls take",
            explicit_bucket_boundaries_advisory=[0.005, 0.025, 0.1, 0.25, 1, 2.5, 10, 30],
        ),
        meter.create_counter("automorph.payments", "{base_unit}", "Money moved, by purpose and chain"),
    )
