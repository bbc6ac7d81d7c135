import json
import logging

import pytest
from hypothesis import given, strategies as st
from opentelemetry import trace

from automorph_sdk.common import observer
from automorph_sdk.errors import ToolError
from tests.journal.support import run_python
from tests.support.telemetry import telemetry

REPORTS = """
    import logging, sys
    from automorph_sdk.common import observer

    if len(sys.argv) > 1:
        observer.log_to_stderr(sys.argv[1], json=True)
    with observer.job_span("j1", "fund"):
        observer.call("get_bid", 0.25, "ok")
        observer.retry("get_bid", 2, ValueError("hunter22"))
        observer.step("j1", "buyer", "paid", "paid", "two\\nlines")
        observer.payment("j1", "escrow", 10**20, "ethereum", "0xab")
    assert "opentelemetry" not in sys.modules
"""


def test_nothing_is_printed_or_imported_unless_it_is_set_up():
    assert run_python(REPORTS).stderr == ""


@pytest.mark.parametrize(("level", "events"), [("info", []), ("debug", ["call", "retry"])])
def test_json_logs_have_a_line_with_fields_for_each_event(level, events):
    printed = run_python(REPORTS, level).stderr
    records = [json.loads(line) for line in printed.splitlines()]
    assert [record["event"] for record in records] == [*events, "step", "payment"]
    assert (records[-1]["amount"], records[-1]["trace_id"]) == (10**20, f"{observer.trace_id('j1'):032x}")
    assert "hunter22" not in printed


@given(st.text(st.characters() | st.sampled_from('\n\r\x1b\u2028\x85"\ud800')), st.booleans())
def test_no_text_starts_a_line_or_steers_the_terminal(text, as_json):
    record = logging.LogRecord("automorph_sdk.jobs", logging.INFO, "", 0, "said %s", (text,), None)
    assert observer.StderrHandler(as_json).format(record).isprintable()


def test_text_cannot_forge_a_field_or_line_under_the_users_own_handler(caplog):
    with caplog.at_level(logging.INFO, "automorph_sdk"):
        observer.step("j1", "buyer", "working", "note", 'x" state=released\nINFO payment')
    assert caplog.messages == [
        r'step job=j1 role=buyer state=working step=note detail="x\" state=released\\nINFO payment"'
    ]


def test_a_job_is_one_trace_whoever_works_on_it():
    collected = telemetry()
    with (
        trace.get_tracer("test").start_as_current_span("request") as callers,
        observer.job_span("j2", "post"),
    ):
        observer.call("create_request", 0.5, "ok")
        observer.payment("j2", "tested", 10**20, "ethereum", "0xab")
    with pytest.raises(ToolError), observer.job_span("j2", "fund"):
        raise ToolError("it quotes the task")
    call, post, fund = collected.spans(observer.trace_id("j2"))
    assert (call.name, call.parent.span_id) == ("create_request", post.context.span_id)
    assert call.end_time - call.start_time >= 0.5e9
    assert [link.context.span_id for link in post.links] == [callers.context.span_id]
    assert post.events[0].attributes["automorph.amount"] == str(10**20)
    assert (fund.status.description, fund.events) == ("refused", ())
    assert collected.figures("automorph.payments")[("tested", "ethereum")] == 1e20
