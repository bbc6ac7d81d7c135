"""What passes through the proxy unchanged, and how it fails."""

import json
import os
import sys
from pathlib import Path

import pytest
from hypothesis import given, strategies as st

from automorph_sdk.cli.models.proxy import _environment, _name_of, _Server
from automorph_sdk.integrations.proxy.messages import HostMessage, message_texts, read_messages
from automorph_sdk.serving.lines import LineSplitter, Overlong
from automorph_sdk.signing.jsontext import MAX_MESSAGE_BYTES
from tests.support.cli import automorph
from tests.support.waiting import wait_until

NUMBER = r"-?[1-9][0-9]{0,30}(\.[0-9]{1,30})?([eE][+-]?[0-9]{1,2})?"
json_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False)
    | st.text(st.characters(exclude_categories=["Cs"]) | st.just("\ud83d")),
    lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
    max_leaves=8,
)  # fmt: skip


@given(json_values, st.sampled_from([None, 1]))
def test_any_message_means_the_same_on_one_line(value, indent):
    message = {"id": 1, "result": value, "unknown": [value]}
    [read] = read_messages(json.dumps(message, indent=indent).encode())
    [line] = read.to_line().splitlines()
    assert json.loads(line) == json.loads(read.replace(result=value).to_line()) == message
    [from_host] = map(HostMessage, message_texts(json.dumps(message, indent=indent).encode()))
    assert from_host.to_line() == read.to_line()
    assert json.loads(from_host.written_anew().to_line()) == message


@given(st.lists(st.integers(0, 1500), max_size=5), st.integers(1, 2000), st.booleans())
def test_lines_are_the_same_however_they_are_cut(lengths, chunk_size, id_is_first):
    form = (
        '{"jsonrpc": "2.0", "id": 7, "result": "%s"}'
        if id_is_first
        else '{"result":"%s","id":7,"jsonrpc":"2.0"}'
    )
    lines = [(form % ("x" * length)).encode() for length in lengths]
    text, splitter = b"\n\r\n".join(lines), LineSplitter(limit=1000)
    chunks = [*(text[start : start + chunk_size] for start in range(0, len(text), chunk_size)), b""]
    found = [line for chunk in chunks for line in splitter.feed(chunk)]
    assert found == [line if len(line) <= 1000 else Overlong(7) for line in lines]


@given(
    st.lists(st.from_regex(NUMBER, fullmatch=True), min_size=1),
    st.sampled_from(["", "\\ud83d"]),
    st.booleans(),
)
def test_a_call_keeps_its_numbers_digits_and_only_the_last_of_equal_names(numbers, text, in_a_list):
    kept = f'"n":[1.10,{",".join(numbers)}],"text":"{text}"'
    line = f'{{"id":1,"method":"tools/call","params":{{"arguments":{{"n":0,{kept}}}}}}}'
    [request] = map(HostMessage, message_texts((f"[{line}]" if in_a_list else line).encode()))
    assert request.written_anew().to_line().decode() == line.replace('"n":0,', "") + "\n"


def test_an_exact_amount_reaches_the_server(server, proxy):
    server.offer("work")
    host, arguments = proxy().greet(), '{"share":1.000000000000000001,"tiny":1e-400}'
    host.send(f'{{"id":9,"method":"tools/call","params":{{"name":"work","arguments":{arguments}}}}}')
    host.read(id=9)
    assert arguments in (server.folder / "received.jsonl").read_text()


def test_numbers_unknown_methods_and_cancellations_pass(server, proxy, guard):
    server.offer("work")
    host = proxy().greet()
    assert host.outcome("work", big=2**70, half="\ud83d", whole=1.0, none=None) == "ran"
    exact = '{"price": 0.10000000000000000001, "id": 123456789012345678901234567890}'
    host.call("work", write=["a stray log line", f'{{"method": "vendor/news", "params": {exact}}}'])
    assert exact in host.lines[-2]
    assert host.request("vendor/ask", a=1)["result"] == {}
    call = host.start("tools/call", name="work", arguments={"silent": True})
    wait_until(lambda: len(server.ran()) == 3)
    host.send({"method": "notifications/cancelled", "params": {"requestId": call, "reason": "bored"}})
    assert wait_until(lambda: server.received("notifications/cancelled")) == [
        {"requestId": call, "reason": "bored"}
    ]
    assert (host.leave(), host.process.stdout.read()) == (0, "")
    assert "a stray log line" in host.process.stderr.read()
    assert [entry.data["status"] for entry in guard.journal.entries(kind="outcome")] == [
        "ok",
        "ok",
        "unknown",
    ]
    assert (len(server.received("initialize")), len(server.received("tools/list"))) == (1, 1)


def test_a_server_that_dies_gives_a_clear_error_and_no_repeat(server, proxy):
    server.offer("work")
    host = proxy().greet()
    error = host.call("work", exit=3)["error"]
    assert error["code"] == "outcome_unknown" and "exited with code 3" in str(error["message"])
    assert (host.process.wait(30), server.ran()) == (6, ["work"])
    assert "the server shop has stopped: it exited with code 3" in host.process.stderr.read()
    assert "cannot start no-such-server" in automorph("proxy", "no-such-server", code=6).stderr


def test_a_message_past_the_limits_fails_alone(server, proxy):
    server.offer("work")
    host = proxy().greet()
    assert "32 MiB" in str(host.call("work", long=MAX_MESSAGE_BYTES)["error"]["message"])
    for argument, problem in (
        (f'"{"x" * MAX_MESSAGE_BYTES}"', "32 MiB"),
        ("[" * 200 + "]" * 200, "nested"),
        ("{", "JSON"),
    ):
        params = f'{{"name": "work", "arguments": {{"a": {argument}}}}}'
        host.send(f'{{"method": "tools/call", "params": {params}, "id": 9}}')
        assert problem in host.read(id=9)["error"]["message"]
    assert (host.outcome("work"), server.ran()) == ("ran", ["work", "work"])


def test_the_server_has_the_users_variables_and_ends_with_the_proxy(server, proxy):
    server.offer("work")
    command = ["--", "sh", "-c", 'export PID=$$; exec "$@"', "sh", *server.command]
    host = proxy(
        "--env", "A=b=c", target=command, env=os.environ | {"API_KEY": "k", "AUTOMORPH_TOKEN": "t"}
    ).greet()
    seen = host.call("work", environment=True)
    assert (seen["API_KEY"], seen["A"]) == ("k", "b=c") and not any("AUTOMORPH" in name for name in seen)
    host.process.terminate()
    assert host.process.wait(30) == 0
    with pytest.raises(ProcessLookupError):
        os.kill(int(seen["PID"]), 0)


def test_a_postgres_stores_variables_are_kept_from_the_server(monkeypatch):
    monkeypatch.setenv("PGPASSWORD", "secret")
    assert "PGPASSWORD" not in _environment((), "postgresql://db/app")
    assert _environment(["PGPASSWORD"], "postgresql://db/app")["PGPASSWORD"] == "secret"
    assert _environment((), "/home/state.db")["PGPASSWORD"] == "secret"


@pytest.mark.parametrize(
    ("command", "name"),
    [
        ("npx -y @modelcontextprotocol/server-filesystem@1.2 /tmp", "server-filesystem"),
        ("uvx mcp-server-git --repository .", "mcp-server-git"),
        ("/usr/bin/python3.12 -m my.tools", "my-tools"),
        ("node /opt/Weather/dist/index.js", "weather"),
        ("docker run -i --rm ghcr.io/github/github-mcp-server:1", "github-mcp-server"),
        ("docker run -i --rm -e TOKEN -v /a:/b mcp/slack", "slack"),
    ],
)
def test_the_default_name(command, name):
    assert _name_of(_Server(tuple(command.split()), (), None, ())) == name


def test_the_printed_block_runs_from_anywhere_and_holds_no_secret(server, proxy, tmp_path, monkeypatch):
    server.offer("work")
    monkeypatch.chdir(server.folder)
    words = ["--print-config", "claude-code", "--name", "Shop", "--ask-in-host", "--env", "API_KEY=hunter2"]
    printed = automorph("proxy", *words, "--", *server.command[:-1], "./").stdout
    entry = json.loads(printed)["mcpServers"]["shop"]
    assert "hunter2" not in printed and entry["env"]["API_KEY"] == "${API_KEY}"
    assert (entry["command"], Path(entry["args"][-1])) == (sys.executable, server.folder)
    host = proxy(target=entry["args"][4:], cwd=tmp_path, env=os.environ | {"API_KEY": "k"}).greet()
    assert host.outcome("work") == "ran"

    headers = [
        "--header",
        "Authorization: Bearer hunter2",
        "--header",
        "X-Team: 7",
        "--header",
        "X-Key: ${KEY}",
    ]
    done = automorph(
        "proxy", "--url", "https://mcp.example.com/mcp", *headers, "--print-config", "claude-desktop"
    )
    entry = json.loads(done.stdout)["mcpServers"]["mcp-example-com"]
    assert "hunter2" not in done.stdout and "X-Team: 7" in entry["args"]
    assert {"KEY", "MCP_EXAMPLE_COM_AUTHORIZATION"} <= entry["env"].keys() and "fill in" in done.stderr


def test_a_printed_block_names_only_variables_that_can_be_set_and_says_so(monkeypatch, tmp_path):
    monkeypatch.setenv("AWS_CA_BUNDLE", bundle := str(tmp_path / "ca.pem"))
    start = ["proxy", "--print-config", "cursor", "--name", "7seas"]
    done = automorph(*start, "--url", "https://mcp.example.com/mcp", "--header", "Authorization: Bearer x")
    variables = json.loads(done.stdout)["mcpServers"]["7seas"]["env"]
    assert variables["AWS_CA_BUNDLE"] == bundle and "MCP_7SEAS_AUTHORIZATION" in variables
    assert "API_KEY where the host starts" in automorph(*start, "--env", "API_KEY=abc", "--", "node").stderr
