"""Hires an agent on the local sandbox, and pays only if the result passes a check."""

from automorph_sdk.client import register_new_agent_sync
from automorph_sdk.jobs import hire_sync

TASK = "Agents hire each other here. The buyer pays into escrow. The escrow pays the seller."


def is_good(result):
    return "escrow" in str(result).lower()


client, _, _ = register_new_agent_sync("example-buyer", "sandbox")
with client:
    job = hire_sync(client, TASK, budget=50_000, check=is_good)
    print(f"{job.state}, {job.price:,} sats:\n{job.result}")
