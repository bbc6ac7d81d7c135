import pytest

from automorph_sdk.client import AutomorphClient, register_new_agent
from automorph_sdk.jobs import Seller
from automorph_sdk.sandbox import Sandbox


@pytest.fixture
def sandbox(home):
    with Sandbox(home / "sandbox") as running:
        yield running


@pytest.fixture
async def buyer(sandbox, home):
    """The default profile, with a budget of 100,000 sats, beside a seller who shouts for 2,000."""
    for name in ("default", "seller"):
        await (await register_new_agent(name, "sandbox", profile=name))[0].close()
    (home / "profiles/default/policy.toml").write_text(
        'allow = ["*"]\n[[budget]]\nunit = "bitcoin"\ntotal = 100_000'
    )
    async with (
        AutomorphClient.from_profile("seller") as agent,
        AutomorphClient.from_profile("default") as client,
    ):
        seller = Seller(agent)

        @seller.skill(price=2000)
        def shout(task):
            if task.text != "a file":
                return task.text.upper()
            (path := home / "loud.txt").write_text("LOUD")
            return path

        async with seller:
            yield client
