"""Signing, verifying and importing, beside the published SDK. Both have the same public names."""

import random
import sys

from harness import PEER_PYTHON, Case, command, main, ours, peer

SECRET = bytes(range(32))
WORDS = [
    "scraper",
    "report",
    "the",
    "of",
    "déjà",
    "invoice",
    '"quoted"',
    "line\n",
    "summary",
    "and",
    "market",
]


def payload(shape, size):
    rng = random.Random(size)
    if shape == "rows":
        bids = [
            {
                "id": rng.randbytes(18).hex(),
                "requestId": rng.randbytes(18).hex(),
                "amount": rng.randrange(10**6),
            }
            | {"status": rng.choice(["pending", "accepted"]), "chain": "bitcoin"}
            for _ in range(size)
        ]
        return {"count": size, "bids": bids}
    if shape == "text":
        return {"sample_id": "s1", "data": " ".join(rng.choices(WORDS, k=size // 5))[:size]}
    return {
        "request_id": rng.randbytes(18).hex(),
        "amount": 4200,
        "message": "Ready today",
        "chain": "bitcoin",
    }


def sign(shape, size):
    from automorph_sdk import create_signed_input

    params = payload(shape, size)
    yield lambda: create_signed_input("agent-1", params, SECRET)


def verify(shape, size):
    from automorph_sdk import create_signed_input, verify_blob

    blob = create_signed_input("agent-1", payload(shape, size), SECRET)
    yield lambda: verify_blob(blob, "agent-1", SECRET)


def cases():
    sizes = [
        ("a small blob", "small", 1, 4),
        ("1,000 rows", "rows", 1000, 3),
        ("10,000 rows", "rows", 10_000, 3),
        ("1 MB of text", "text", 10**6, 2),
        ("10 MB of text", "text", 10**7, 2),
    ]
    for work in (sign, verify):
        for name, shape, size, goal in sizes:
            yield Case(f"{work.__name__} {name}", ours(work, shape, size), [(peer(work, shape, size), goal)])
    names = "from automorph_sdk import generate_key_pair, derive_shared_secret, sign_blob, verify_blob"
    yield Case(
        "import the signing names, less Python's own start",
        ours(command, sys.executable, "-c", names),
        [(peer(command, str(PEER_PYTHON), "-c", names), 10)],
        clock="wall",
        added_to=ours(command, sys.executable, "-c", "pass"),
    )


if __name__ == "__main__":
    main(cases)
