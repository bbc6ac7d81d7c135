"""The guard's tables. A later version is a further script in `VERSIONS`."""

# Amounts are text because ten ether, in wei, is past 64 bits.
_VERSION_1 = """
CREATE TABLE guard_controls (revision INTEGER NOT NULL, policy TEXT);
INSERT INTO guard_controls VALUES (0, NULL);
CREATE TABLE guard_halts (run TEXT PRIMARY KEY, reason TEXT NOT NULL, at REAL NOT NULL);

CREATE TABLE guard_accounts (
    scope TEXT, unit TEXT, total TEXT NOT NULL, day TEXT NOT NULL, day_after REAL NOT NULL,
    PRIMARY KEY (scope, unit));
CREATE TABLE guard_spends (
    id TEXT, scope TEXT, unit TEXT NOT NULL, at REAL NOT NULL, amount TEXT NOT NULL, stage TEXT NOT NULL,
    job TEXT, drawn TEXT NOT NULL, escrow TEXT NOT NULL, is_open INTEGER NOT NULL, action TEXT NOT NULL,
    run TEXT, PRIMARY KEY (id, scope));
CREATE INDEX guard_spends_by_time ON guard_spends (scope, unit, at);
CREATE INDEX guard_spends_by_job ON guard_spends (job) WHERE job IS NOT NULL;
CREATE INDEX guard_spends_open ON guard_spends (at) WHERE is_open = 1;

CREATE TABLE guard_approvals (
    id TEXT PRIMARY KEY, fingerprint TEXT NOT NULL, status TEXT NOT NULL, request TEXT NOT NULL,
    requested REAL NOT NULL, expires REAL NOT NULL, decided REAL, decided_by TEXT, note TEXT);
CREATE INDEX guard_approvals_by_call ON guard_approvals (fingerprint, expires);
CREATE INDEX guard_approvals_by_status ON guard_approvals (status, expires);
CREATE INDEX guard_approvals_by_time ON guard_approvals (requested)
"""
VERSIONS = (_VERSION_1,)

#: Goes with each change to the halts or the published policy.
NEXT_REVISION = "UPDATE guard_controls SET revision = revision + 1"
