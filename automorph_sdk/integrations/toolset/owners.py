"""Which token posted which request, so that one token cannot use another's jobs."""

from automorph_sdk.errors import PolicyBlockError
from automorph_sdk.guard.call import job_id
from automorph_sdk.store import Store


class Owners:
    def __init__(self, store: Store) -> None:
        self._store = store
        store.declare("toolset", "CREATE TABLE toolset_owners (job TEXT PRIMARY KEY, token TEXT NOT NULL)")

    async def record(self, job: str, token: str) -> None:
        def insert() -> None:
            with self._store.transaction(durable=True) as tx:
                tx.execute(
                    "INSERT INTO toolset_owners VALUES (?, ?) ON CONFLICT DO NOTHING", (job_id(job), token)
                )

        await self._store.call(insert)

    async def owns(self, job: str, token: str) -> bool:
        found = "SELECT 1 FROM toolset_owners WHERE job = ? AND token = ?"
        return await self._store.call(self._store.one, found, (job_id(job), token)) is not None

    @staticmethod
    def refusal(job: str) -> PolicyBlockError:
        return PolicyBlockError(
            f"{job!r:.60} was started by another caller",
            code="not_yours",
            hint="Nothing was sent. A caller can act only on the jobs and requests that it posted.",
        )
