"""The jobs' tables, version by version, and the columns that are copied out of a record for queries."""

import re
import unicodedata
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from automorph_sdk.exchange.listing import listed_tasks
from automorph_sdk.jobs.records import JobRecord, PurchaseRecord
from automorph_sdk.jobs.states import PurchaseState
from automorph_sdk.money.bills import read_bills
from automorph_sdk.money.tables import declare_bills
from automorph_sdk.store import Store, Transaction

#: A job that its owner steps by hand is left alone by workers for this many seconds after each step.
_OWNERS_TURN = 60.0
_BEFORE_PAYING = (PurchaseState.DRAFT, PurchaseState.BIDDING, PurchaseState.CHOSEN)
_MIGRATED_AT_ONCE = 500
_LONGEST_SEARCHED_VALUE = 200
_ACCENTS = re.compile("[\u0300-\u036f]")
#: Unicode does not split these letters into a plain one and an accent.
_PLAIN_LETTERS = str.maketrans({"ø": "o", "ł": "l", "đ": "d", "ı": "i", "æ": "ae", "œ": "oe", "’": "'"})

_VERSION_1 = """
CREATE TABLE jobs (
    id TEXT PRIMARY KEY, agent TEXT NOT NULL, role TEXT NOT NULL, request_id TEXT, bid_end TEXT,
    finished INTEGER NOT NULL, created REAL NOT NULL, holder TEXT, held_until REAL, doc TEXT NOT NULL);
CREATE INDEX jobs_by_age ON jobs (created);
CREATE INDEX jobs_by_request ON jobs (request_id);
CREATE INDEX jobs_by_bid_end ON jobs (bid_end);
CREATE INDEX jobs_unfinished ON jobs (created) WHERE finished = 0;
CREATE TABLE job_results (id TEXT PRIMARY KEY, doc TEXT NOT NULL)
"""
# What changes at each step, or is searched, has a narrow table apart from the documents.
_VERSION_2 = """
DROP INDEX jobs_by_age;
DROP INDEX jobs_by_request;
DROP INDEX jobs_by_bid_end;
DROP INDEX jobs_unfinished;
ALTER TABLE jobs RENAME TO jobs_1;
CREATE TABLE job_documents (id TEXT PRIMARY KEY, doc TEXT NOT NULL);
CREATE TABLE job_index (
    id TEXT PRIMARY KEY, agent TEXT NOT NULL, role TEXT NOT NULL, created REAL NOT NULL, bid_end TEXT,
    holder TEXT, process TEXT, woken INTEGER NOT NULL DEFAULT 0, due REAL,
    state TEXT NOT NULL, finished INTEGER NOT NULL, updated REAL NOT NULL, request_id TEXT, provider TEXT,
    chain TEXT NOT NULL, price TEXT, play_money INTEGER NOT NULL, needs TEXT, queue TEXT, batch TEXT,
    locktime INTEGER, words TEXT NOT NULL);
CREATE INDEX job_index_by_age ON job_index (created);
CREATE INDEX job_index_by_request ON job_index (request_id);
CREATE INDEX job_index_by_bid_end ON job_index (bid_end) WHERE bid_end IS NOT NULL;
CREATE INDEX job_index_unfinished ON job_index (created) WHERE finished = 0;
CREATE INDEX job_index_due ON job_index (agent, role, due) WHERE due IS NOT NULL;
CREATE INDEX job_index_woken ON job_index (agent, role, due) WHERE woken = 1;
CREATE INDEX job_index_needs ON job_index (created) WHERE needs IS NOT NULL;
CREATE INDEX job_index_locked ON job_index (agent, chain, locktime) WHERE locktime IS NOT NULL;
CREATE TABLE job_processes (
    id TEXT PRIMARY KEY, pid INTEGER NOT NULL, host TEXT NOT NULL, agent TEXT NOT NULL, serves TEXT,
    alive_until REAL NOT NULL);
CREATE TABLE job_decisions (id TEXT PRIMARY KEY, doc TEXT NOT NULL);
CREATE TABLE job_pauses (batch TEXT PRIMARY KEY, reason TEXT NOT NULL)
"""
# Until this version, an archived job was one that had no words.
_VERSION_3 = """
ALTER TABLE job_index ADD COLUMN archived INTEGER NOT NULL DEFAULT 0;
UPDATE job_index SET archived = 1 WHERE words = '' AND finished = 1;
CREATE TABLE job_refusals (id TEXT PRIMARY KEY, kind TEXT NOT NULL, reason TEXT NOT NULL, at REAL NOT NULL)
"""


def declare_jobs(store: Store) -> None:
    declare_bills(store)  # first, since its migration reads the jobs as earlier releases left them
    store.declare("jobs", _VERSION_1, _migrate_to_2, _migrate_to_3)


def _migrate_to_2(tx: Transaction) -> None:
    tx.run_script(_VERSION_2)
    page, last = f"SELECT id, bid_end, doc FROM jobs_1 WHERE id > ? ORDER BY id LIMIT {_MIGRATED_AT_ONCE}", ""
    while rows := tx.query(page, (last,)):
        for _, bid_end, doc in rows:
            (record,) = read_records(tx, [doc])
            insert_job(tx, record, bid_end=None if record.request_id else bid_end)
        last = rows[-1][0]
    tx.execute("DROP TABLE jobs_1")


def _migrate_to_3(tx: Transaction) -> None:
    """Rebuild the words of the jobs for which they change. Most have plain ASCII, and keep theirs."""
    tx.run_script(_VERSION_3)
    page, last = (
        f"SELECT id, role, words FROM job_index WHERE id > ? ORDER BY id LIMIT {_MIGRATED_AT_ONCE}",
        "",
    )
    while rows := tx.query(page, (last,)):
        for job_id, role, words in rows:
            if role == "seller" or not (words and words.isascii()):
                for (doc,) in tx.query("SELECT doc FROM job_documents WHERE id = ?", (job_id,)):
                    words = _searched(JobRecord.from_json(doc)).words()
                    tx.execute("UPDATE job_index SET words = ? WHERE id = ?", (words, job_id))
        last = rows[-1][0]


def read_records(source: Store | Transaction, documents: Iterable[str]) -> list[JobRecord]:
    """Return the jobs in these documents, each purchase with its bill."""
    records = list(map(JobRecord.from_json, documents))
    bills = read_bills(source, [each.id for each in records if each.role == "buyer" and each.request_id])
    return [each.changed(bill=bills[each.id]) if each.id in bills else each for each in records]


def insert_job(tx: Transaction, record: JobRecord, **more: object) -> bool:
    """Save a new job, unless one has its id."""
    fixed = {"id": record.id, "agent": record.agent, "role": record.role, "created": record.created}
    row = fixed | _columns_of(record) | {"words": _searched(record).words()} | more
    insert = f"INSERT INTO job_index ({', '.join(row)}) VALUES ({', '.join('?' * len(row))})"
    if is_new := bool(tx.execute(f"{insert} ON CONFLICT DO NOTHING", tuple(row.values()))):
        tx.execute("INSERT INTO job_documents VALUES (?, ?)", (record.id, record.to_json()))
    return is_new


def changed_columns(before: JobRecord, record: JobRecord) -> dict[str, object]:
    """Return what a job's row in the index needs for this change. Others change `due` too."""
    old = _columns_of(before)
    changed = {
        name: value for name, value in _columns_of(record).items() if name == "due" or value != old[name]
    }
    searched = _searched(record)
    return changed if searched == _searched(before) else changed | {"words": searched.words()}


def _columns_of(record: JobRecord) -> dict[str, object]:
    purchase = record if isinstance(record, PurchaseRecord) else None
    awaits_maturity = purchase and purchase.holds_money and not purchase.escrow.refundable
    locktime = purchase.refund_locktime if purchase and awaits_maturity else None
    return {
        "due": first_look(record),
        "state": record.state.value,
        "finished": int(record.finished),
        "updated": record.updated,
        "request_id": record.request_id,
        "provider": record.provider and searchable(record.provider),
        "chain": searchable(record.chain),
        "price": None if record.price is None else str(record.price),  # wei outgrow 64 bits
        "play_money": int(record.play_money),
        "needs": record.needs,
        "queue": purchase.queue if purchase else None,
        "batch": purchase.batch if purchase else None,
        "locktime": locktime if type(locktime) is int and 0 <= locktime < 2**63 else None,
    }


class _Searched(NamedTuple):
    """The parts of a job that a search looks in."""

    task: str
    names: tuple[str, ...]
    metadata: tuple[Mapping[str, Any], ...] = ()
    #: A pack's listing, which has its tasks.
    listing: str | None = None

    def words(self) -> str:
        values = [str(value)[:_LONGEST_SEARCHED_VALUE] for each in self.metadata for value in each.values()]
        packed = [task.text for task in listed_tasks(self.listing)] if self.listing else []
        return folded("\n".join([self.task, *packed, *self.names, *values]))


def _searched(record: JobRecord) -> _Searched:
    task, seller = record.task, record.provider_name or ""
    if not isinstance(record, PurchaseRecord):
        return _Searched(task, (seller, record.buyer))
    if record.pack is None:
        return _Searched(task, (seller,), (record.metadata,))
    return _Searched(task, (seller,), (record.metadata, *record.pack.metadata), record.exchange.listing)


def folded(text: str) -> str:
    """Return `searchable` text without accents, so that "zurich" finds "Zürich"."""
    if text.isascii():
        return searchable(text)
    return _ACCENTS.sub("", searchable(unicodedata.normalize("NFKD", text))).translate(_PLAIN_LETTERS)


def searchable(text: str) -> str:
    """Return text that both databases take, in one case."""
    return text.casefold().replace("\0", " ").encode(errors="replace").decode()


def first_look(record: JobRecord) -> float | None:
    """When a worker should take the job up, unless the process that saved it says otherwise."""
    if not isinstance(record, PurchaseRecord):
        return None if record.finished else record.updated
    if record.finished and not (record.spare_txids or record.intent):
        return None
    if record.queue:
        return record.updated
    return (
        None if record.state in _BEFORE_PAYING and not record.bill.is_begun else record.updated + _OWNERS_TURN
    )
