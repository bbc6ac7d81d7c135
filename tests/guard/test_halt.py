"""A halt covers the home, needs no write lock, and names only what exists."""

import json
import os
import signal
import subprocess
import time
from pathlib import Path

import pytest

from automorph_sdk.client.profile import Profile
from automorph_sdk.common.commands import command_line, with_prefixes
from automorph_sdk.errors import HaltedError
from automorph_sdk.guard import Guard, Halt, Policy
from automorph_sdk.guard.halts import HaltFiles
from automorph_sdk.guard.tables import _VERSION_1
from automorph_sdk.store import Store
from tests.guard.helpers import FORK, ask, payer, spent
from tests.support.cli import AUTOMORPH, automorph, automorph_json


def is_halted(guard):
    return guard.check("act").code == "halted"


def run_as_printed(line):
    path = f"{Path(AUTOMORPH).parent}:{os.environ['PATH']}"
    return subprocess.run(
        ["sh", "-c", line], env=os.environ | {"PATH": path}, check=True, capture_output=True
    )


def test_a_bare_halt_and_resume_cover_the_home(guards, tmp_path):
    buyer, seller = (guards(store=Profile(name).store) for name in ("buyer", "seller"))
    everyone = [buyer, seller, guards(store=tmp_path / "own.db"), guards()]
    for guard in everyone:
        guard.admit("act")
    assert "every profile" in automorph("halt", "runaway").stdout
    everyone.append(guards(store=Profile("made-later").store))
    assert all(map(is_halted, everyone))
    assert [(halt.home, halt.reason) for halt in buyer.halts()] == [(True, "runaway")]
    assert [entry.data["reason"] for entry in buyer.journal.entries(kind="halt")] == ["runaway"]

    assert buyer.resume()
    assert [guard for guard in everyone if not is_halted(guard)] == [buyer]
    seller.halt(home=True)
    assert all(map(is_halted, everyone))
    assert automorph_json("resume") == []
    assert not any(map(is_halted, everyone))


def test_a_named_profile_is_halted_alone_and_an_unknown_one_is_an_error(guards, home):
    buyer, other = guards(store=Profile("buyer").store), guards(store=Profile().store)
    buyer.admit("act")
    for words in (["halt"], ["resume"], ["budget"], ["approvals"], ["policy", "show"], ["token"]):
        automorph(*words, "--profile", "byer", code=2)
    assert not (home / "profiles/byer").exists()
    automorph("halt", "--profile", "buyer")
    assert (is_halted(buyer), is_halted(other)) == (True, False)
    assert "buyer" in automorph("halt", "--status").stdout


def test_a_writer_that_is_stopped_in_a_transaction_cannot_keep_the_halt_off(guards, store_url, monkeypatch):
    guard, is_locked = guards(store=store_url), FORK.Event()
    ticket = guard.admit("act")

    def work():
        worker = Guard(store=store_url)
        with worker.store.transaction():
            is_locked.set()
            os.kill(os.getpid(), signal.SIGSTOP)
        os._exit(7 if is_halted(worker) else 0)

    worker = FORK.Process(target=work)
    worker.start()
    try:
        is_locked.wait()
        os.waitid(os.P_PID, worker.pid, os.WSTOPPED)
        monkeypatch.setenv("AUTOMORPH_STORE", store_url)
        automorph("halt", "--profile", "default")
        with pytest.raises(HaltedError):
            ticket.require_not_halted()
    finally:
        os.kill(worker.pid, signal.SIGCONT)
        worker.join()
    assert worker.exitcode == 7


async def test_a_halt_is_seen_again_before_sending_but_not_by_a_refund(guards, store_url):
    guard = guards(store=store_url)
    write, refund = await guard.admit_async("act"), await guard.admit_async("refund", refunds=True)
    await write.require_not_halted()
    guards(store=store_url).halt()
    with pytest.raises(HaltedError):
        await write.require_not_halted()
    await refund.require_not_halted()


def test_a_halt_that_comes_during_the_admissions_transaction_stops_the_call(guards, tmp_path, monkeypatch):
    guard, sent = guards(store=tmp_path / "state.db"), []
    append = guard.journal.append

    def halt_meanwhile(*arguments, **options):
        HaltFiles.beside(guard.store.path).add(Halt(None, "", 1))
        return append(*arguments, **options)

    monkeypatch.setattr(guard.journal, "append", halt_meanwhile)
    with pytest.raises(HaltedError):
        payer(guard, sent)(5)
    assert (sent, spent(guard)) == ([], 0)


def test_the_start_of_a_jobs_id_halts_it_and_an_id_that_names_nothing_is_an_error(guards, profile):
    guard, job = guards(store=profile.store), "5e1f09" + "a" * 26
    with guard.run(job):
        guard.admit("act")
        assert [halt["run"] for halt in automorph_json("halt", "--run", job[:6].upper())] == [job]
        assert is_halted(guard)
        assert guard.resume(job[:5])
    for command in ("halt", "resume"):
        assert "does not name" in automorph(command, "--run", "5e1f00", code=2).stderr
    assert guard.halts() == []


def test_a_damaged_halt_file_halts(guards, tmp_path):
    guard = guards(store=tmp_path / "state.db")
    guard.halt()
    (tmp_path / "state.db.halts/everything.json").write_text("")
    assert is_halted(guard)
    assert guard.resume()


@pytest.mark.parametrize("place", ["profile", "default", "file"])
def test_the_commands_in_hints_work_as_printed(guards, tmp_path, place):
    store = tmp_path / "it's mine.db" if place == "file" else Profile(place).store
    guard, bystander = guards(Policy(), store), guards(store=Profile("bystander").store)
    bystander.halt()
    approval = ask(guard)
    run_as_printed(guard.approvals.command("approve", approval[:6]))
    assert guard.approvals.status_of(approval) == "approved"
    guard.halt()
    with pytest.raises(HaltedError) as caught:
        guard.admit("act")
    run_as_printed(caught.value.hint.split("`")[1])
    assert (guard.halts(), len(bystander.halts())) == ([], 1)


@pytest.mark.parametrize("url", ["postgresql://ann:hunter2@db/am", "postgresql://ann@db/am?password=hunter2"])
def test_a_printed_command_has_no_password_and_keeps_the_shells_own(url, monkeypatch):
    monkeypatch.setenv("AUTOMORPH_STORE", url)
    line = command_line("halt")
    assert "hunter2" not in line
    assert with_prefixes("Run `automorph halt`.") == f"Run `{line}`."
    shown = line.replace("automorph halt", "printenv AUTOMORPH_STORE")
    assert run_as_printed(shown).stdout.decode().strip() == url
    monkeypatch.delenv("AUTOMORPH_STORE")
    assert run_as_printed(shown).stdout == b"postgresql://ann@db/am\n"


def test_what_the_first_tables_held_still_holds(guards, store_url, clock):
    ahead = time.time() + 365 * 86_400
    with Store(store_url) as store:
        store.declare("guard", _VERSION_1)
        published = {"format": 1, "policy": {"allow": ["*"], "block": ["release-escrow"]}}
        published["policy"]["budget"] = [{"unit": "bitcoin", "per_day": 100}, {"unit": "usd"}]
        with store.transaction() as tx:
            tx.execute("UPDATE guard_controls SET revision = 2, policy = ?", (json.dumps(published),))
            tx.execute("INSERT INTO guard_halts VALUES ('', 'old', 1)")
            tx.execute("INSERT INTO guard_accounts VALUES ('', 'bitcoin', '90', '90', ?)", (ahead - 86_400,))
            spend = "('a', '', 'bitcoin', ?, '90', 'payment', NULL, '0', '0', 0, 'pay', NULL)"
            tx.execute(f"INSERT INTO guard_spends VALUES {spend}", (ahead,))
    guard = guards(store=store_url)
    assert [halt.reason for halt in guard.halts()] == ["old"]
    assert guard.resume()
    assert guard.check("pay", spend=(5, "usd")).effect == "allow"
    assert guard.check("pay", spend=(11, "bitcoin")).code == "over_budget"
    clock(86_401)
    assert guard.check("pay", spend=(100, "bitcoin")).effect == "allow"
    assert guard.budgets.status()[0].spent_total == 90
