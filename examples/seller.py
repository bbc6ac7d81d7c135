"""Sells a function on the local sandbox, until Ctrl-C."""

from automorph_sdk.client import register_new_agent_sync
from automorph_sdk.jobs import Seller

client, _, _ = register_new_agent_sync("example-seller", "sandbox")
seller = Seller(client, on_step=lambda job, step: print(step.name, step.detail, flush=True))


@seller.skill("writing", price=2_000)
def headline(task):
    return task.text.title()


seller.run()
