import json
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from automorph_sdk.cli.oversight.journal import command
from automorph_sdk.client.profile import Profile
from automorph_sdk.errors import InvalidArgumentsError
from automorph_sdk.journal import Journal
from tests.journal.support import fill


@pytest.fixture
def own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with Journal(Profile().store) as journal:
        yield fill(fill(journal, 2, "job"), 1)


def run(line, status=0, **options):
    # The runner restores this variable, which --profile sets.
    result = CliRunner(env={"AUTOMORPH_PROFILE": None}).invoke(
        command, line, catch_exceptions=False, **options
    )
    assert result.exit_code == status, result.output
    return result.stdout


def test_show_and_runs(own):
    own.notarize("\x1b[2J\x9b\u202e" + "long " * 100)
    shown = run("show").splitlines()
    assert [line.split()[0] for line in shown] == ["1", "2", "3", "4"]
    assert all(line.isprintable() and len(line) < 250 for line in shown)
    assert [entry["position"] for entry in json.loads(run("show --json -n 1 --run job"))] == [2]
    assert [found["id"] for found in json.loads(run("runs --json"))] == ["job"]
    assert "job" in run("runs")


def test_follow_prints_what_another_process_writes(own):
    words = [Path(sys.executable).with_name("automorph"), "journal", "show", "-f", "-n1", "--json"]
    with subprocess.Popen(words, stdout=subprocess.PIPE) as process:
        try:
            assert json.loads(process.stdout.readline())["position"] == 3
            own.notarize("new")
            assert json.loads(process.stdout.readline())["data"] == {"statement": "new"}
        finally:
            process.kill()


@pytest.mark.parametrize("options", ["", "--run job"])
def test_export_then_verify_here_and_elsewhere(own, options):
    run(f"export out {options}")
    key = run("key").strip()
    assert run("verify out").startswith("trusted")
    assert run("verify out --profile auditor", 14).startswith("unanchored")
    assert not Path(Profile("auditor").store).exists()
    assert run(f"verify - --profile auditor --key {key}", input=run(f"export {options}")).startswith(
        "trusted"
    )
    assert "distrusted_key" in run(f"verify out --distrust {key}", 4)
    Path("out").write_text(Path("out").read_text().replace('"amount":2', '"amount":7'))
    result = json.loads(run("verify out --json", 4))
    assert (result["verdict"], result["code"], result["position"]) == ("failed", "edited", 2)


def test_checkpoint_and_rotation(own):
    old = own.public_key
    run("export short")
    assert run("key --rotate").strip() == own.public_key != old
    Path("kept").write_text(run("checkpoint"))
    run("export long")
    run(f"verify long --key {old} --checkpoint kept")
    assert "rollback" in run(f"verify short --key {old} --checkpoint kept", 4)
    with pytest.raises(InvalidArgumentsError, match="FILE"):
        run(f"verify --key {old}")


def test_a_damaged_store_fails_until_a_confirmed_restart(store_url, tmp_path, monkeypatch):
    monkeypatch.setenv("AUTOMORPH_STORE", store_url)
    monkeypatch.chdir(tmp_path)
    with fill(Journal(store_url), 3) as journal:
        journal.flush(durable=True)
        run("verify")
        with journal.store.transaction() as tx:
            tx.execute("DELETE FROM journal WHERE position = 3")
    run("restart old --reason restored", 1, input="n\n")
    assert run("verify", 4).startswith("failed (cut)")
    run("restart old --reason restored --yes")
    assert run("verify").startswith("trusted (1 entr")
