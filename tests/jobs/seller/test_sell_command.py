"""What `automorph sell` gives its program, and what it makes of the output."""

import os
import sys

import pytest

from automorph_sdk import InvalidArgumentsError
from automorph_sdk.jobs import Task
from automorph_sdk.jobs.program import Program
from automorph_sdk.jobs.seller.command import CommandSkill, chosen_environment


async def sold(*words, text="a task", env=()):
    task = Task(text=text, request_id="r", buyer="b", budget=1, chain="bitcoin")
    return await CommandSkill(Program(words, 60), chosen_environment(env)).work(task)


async def test_a_program_gets_only_the_variables_that_were_named(monkeypatch):
    monkeypatch.setenv("PGPASSWORD", "hunter2")
    monkeypatch.setenv("MODEL_KEY", "k1")
    expand = "import os, sys; print(os.path.expanduser(os.path.expandvars(sys.stdin.read())))"
    text = "~ $PGPASSWORD $MODEL_KEY $MODE $PATH"
    home, *rest = (await sold(sys.executable, "-c", expand, text=text, env=["MODEL_KEY", "MODE=a=b"])).split(
        " ", 4
    )
    assert rest == ["$PGPASSWORD", "k1", "a=b", os.environ["PATH"]]
    assert not os.path.lexists(home)


async def test_a_buyers_check_keeps_the_users_environment(monkeypatch):
    monkeypatch.setenv("MODEL_KEY", "k1")
    assert await Program(["printenv", "MODEL_KEY"], 60).run("") == (0, "k1\n")


@pytest.mark.parametrize("entry", ["NO_SUCH_VARIABLE", "", "=value"])
def test_a_variable_that_is_not_set_is_refused(entry):
    with pytest.raises(InvalidArgumentsError, match="names no variable"):
        chosen_environment([entry])
