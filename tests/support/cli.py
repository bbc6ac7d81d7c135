"""Runs the real `automorph` command."""

import asyncio
import json
import os
import pty
import select
import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

AUTOMORPH = str(Path(sys.executable).with_name("automorph"))


def automorph(*words, code=0, stdin="", **environment):
    done = subprocess.run(
        [AUTOMORPH, *map(str, words)],
        input=stdin,
        capture_output=True,
        text=True,
        env=os.environ | environment,
    )
    assert "Traceback" not in done.stderr, done.stderr
    assert done.returncode == code, done.stdout + done.stderr
    return done


def automorph_json(*words, **keywords):
    return json.loads(automorph(*words, "--json", **keywords).stdout)


async def run(*words, **keywords):
    return await asyncio.to_thread(automorph, *words, **keywords)


@contextmanager
def running(*words, **keywords):
    with subprocess.Popen(words, text=True, **keywords) as process:
        try:
            yield process
        finally:
            process.kill()


def at_terminal(words, *answers):
    """Type each answer once its question is shown, and return the exit code and the screen.

    An answer is a line, a function from the screen to a line, or None for Ctrl-C.
    """
    ours, theirs = pty.openpty()
    screen = ""
    with running(AUTOMORPH, *words, stdin=theirs, stdout=theirs, stderr=theirs) as process:
        for question, answer in (*answers, (None, None)):
            start = len(screen)
            while not (question and question in screen[start:]):
                if select.select([ours], [], [], 0.05)[0]:
                    screen += os.read(ours, 65536).decode(errors="replace")
                elif process.poll() is not None:
                    break
            if answer:
                os.write(ours, f"{answer(screen) if callable(answer) else answer}\n".encode())
            else:
                process.send_signal(signal.SIGINT)
    os.close(ours)
    os.close(theirs)
    assert "Traceback" not in screen and "Fatal" not in screen, screen
    return process.returncode, screen


async def typed(words, *answers):
    return await asyncio.to_thread(at_terminal, words, *answers)


def host_entry(*options, **environment):
    printed = automorph("gateway", "--print-config", *options, **environment).stdout
    return json.loads(printed)["mcpServers"]["automorph"]
