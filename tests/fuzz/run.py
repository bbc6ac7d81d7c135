"""Fuzzes the targets with atheris, one at a time: `python -m tests.fuzz.run SECONDS [TARGET ...]`.

The corpus, and one input for each distinct finding, are kept beside the Python environment.
"""

import asyncio
import json
import logging
import multiprocessing
import os
import random
import sys
import tempfile
import traceback
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["automorph_sdk", "embit", "tomllib"]):
    from automorph_sdk import AutomorphError
    from automorph_sdk.client import connection
    from automorph_sdk.money.chains import esplora  # noqa: F401 (otherwise loaded later, unseen)
    from tests.fuzz.registry import TARGETS

FINDINGS = Path(sys.prefix, "findings")
NUMBERS = [0, -1, 1.5, -0.0, 5e-324, 1e21, 1e308, 2**32, 2**53 + 2, 2**63, 10**20, 10**400]
TEXTS = ["", " ", "\0", "\ud800", "\ud83d\ude00", "İ", "²", "[z-a]", "{0}", "../a", "9" * 5000, "__proto__"]
ODD_VALUES = [None, True, False, [], {}, [[]], [None], [{}], {"a": {}}, ["a", 1], *NUMBERS, *TEXTS]


def mutate(data, most, seed):
    """Half of the time, change one value of a JSON input and leave it well formed."""
    rng = random.Random(seed)
    try:
        root = [json.loads(data)]
    except (ValueError, RecursionError):
        root = None
    if root is None or rng.random() < 0.5:
        return atheris.Mutate(data, most)
    places, holders = [], [root]
    for holder in holders:
        for key in holder if isinstance(holder, dict) else range(len(holder)):
            places.append((holder, key))
            holders += [holder[key]] * isinstance(holder[key], dict | list)
    (holder, key), (other, other_key) = rng.choice(places), rng.choice(places)
    if isinstance(holder, dict) and rng.random() < 0.2:
        holder[rng.choice([*TEXTS, str(other_key)])] = holder.pop(key)
    else:
        holder[key] = rng.choice([*ODD_VALUES, [holder[key]], json.loads(json.dumps(other[other_key]))])
    return json.dumps(root[0]).encode()[:most]


def fuzz(name, seconds):
    target, seeds = TARGETS[name]
    corpus = Path(sys.prefix, "corpus", name)
    corpus.mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(seeds):
        (corpus / f"seed-{number}").write_bytes(seed)

    def run_one(data):
        try:
            target(data)
        except AutomorphError:
            pass
        except Exception as error:
            frames = traceback.extract_tb(error.__traceback__)
            last = [frame for frame in frames if "site-packages" not in frame.filename][-1]
            path = FINDINGS / f"{name}-{type(error).__name__}-{Path(last.filename).stem}-{last.lineno}"
            if not path.exists():
                path.write_bytes(data)
                traceback.print_exc()

    logging.disable()
    asyncio.sleep = lambda *_, sleep=asyncio.sleep: sleep(0)  # back-off would take all the time
    connection._MOST_PAUSE_SECONDS = 0.01  # and so would Retry-After
    options = [f"-max_total_time={seconds}", "-timeout=20", "-verbosity=0", "-print_final_stats=1"]
    options += ["-max_len=8192", f"-artifact_prefix={FINDINGS}/{name}-"]
    atheris.Setup([name, str(corpus), *options], run_one, custom_mutator=mutate)
    atheris.Fuzz()


def main(seconds, *names):
    FINDINGS.mkdir(exist_ok=True)
    failed = False
    for name in names or TARGETS:
        print(f"== {name}", flush=True)
        for old in FINDINGS.glob(f"{name}-*"):
            old.unlink()
        with tempfile.TemporaryDirectory() as home:
            os.environ["AUTOMORPH_HOME"] = home
            # atheris ends its process, so each target gets one. A fork saves instrumenting the code again.
            run = multiprocessing.get_context("fork").Process(target=fuzz, args=(name, seconds))
            run.start()
            run.join()
        found = sorted(FINDINGS.glob(f"{name}-*"))
        print(*found or ["no findings"], sep="\n", flush=True)
        failed = failed or bool(found or run.exitcode)
    sys.exit(failed)


if __name__ == "__main__":
    main(*sys.argv[1:])
