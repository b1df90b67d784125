CREATE TABLE tasks (
    -- The id's millisecond, shifted left by 20 bits, plus a counter. So inserts append, and ids need no index.
    key           INTEGER PRIMARY KEY,
    id            BLOB    NOT NULL,
    agent         TEXT    NOT NULL,
    tenant        TEXT    NOT NULL,
    owner         TEXT    NOT NULL,
    skill         TEXT    NOT NULL,
    context       TEXT    NOT NULL,
    -- Whether the context is older than the task, or was named by the caller.
    joined        INTEGER NOT NULL,
    -- 1 submitted, 2 working, 3 input-required, 4 auth-required, 5 completed, 6 failed, 7 canceled, 8 rejected, 9 replied.
    stage         INTEGER NOT NULL,
    updated       INTEGER NOT NULL,
    seq           INTEGER NOT NULL,
    -- The lease of the server that runs it, or -1 while it waits for a payment.
    holder        INTEGER,
    opening_count INTEGER NOT NULL,
    opening       BLOB    NOT NULL
);
CREATE INDEX tasks_open ON tasks (stage, updated) WHERE stage < 5;
CREATE INDEX tasks_unpaid ON tasks (updated) WHERE holder = -1;
CREATE INDEX tasks_by_context ON tasks (context, owner, tenant, agent, updated, id, stage) WHERE joined = 1;

-- The tasks of known owners, but for young ones, which have at least the key in `young`. See owners.rs.
CREATE TABLE owned (
    tenant  TEXT    NOT NULL,
    owner   TEXT    NOT NULL,
    agent   TEXT    NOT NULL,
    stage   INTEGER NOT NULL,
    updated INTEGER NOT NULL,
    id      BLOB    NOT NULL,
    key     INTEGER NOT NULL,
    PRIMARY KEY (tenant, owner, agent, stage, updated, id)
) WITHOUT ROWID;
CREATE TABLE young (since INTEGER);
INSERT INTO young VALUES (NULL);

CREATE TABLE segments (
    task      BLOB    NOT NULL,
    last_seq  INTEGER NOT NULL,
    count     INTEGER NOT NULL,
    has_story INTEGER NOT NULL,
    events    BLOB    NOT NULL
);
CREATE INDEX segments_by_task ON segments (task, last_seq);

-- Of the tasks in `owned`.
CREATE TABLE tallies (
    tenant TEXT    NOT NULL,
    owner  TEXT    NOT NULL,
    agent  TEXT    NOT NULL,
    stage  INTEGER NOT NULL,
    tasks  INTEGER NOT NULL,
    bytes  INTEGER NOT NULL,
    PRIMARY KEY (tenant, owner, agent, stage)
) WITHOUT ROWID;

-- A claim is 32 bytes: the fingerprint, the expiry (both big-endian) and the task id.
-- One row for each commit, until there are enough claims for a run.
CREATE TABLE recent_claims (
    expires INTEGER NOT NULL,
    claims  BLOB    NOT NULL
);
CREATE TABLE claim_runs (
    -- The run's number, shifted left by 8 bits, plus the first byte of the fingerprints in this row.
    key     INTEGER PRIMARY KEY,
    expires INTEGER NOT NULL,
    claims  BLOB    NOT NULL
);

-- Owners whose tasks an operator has asked the server to delete.
CREATE TABLE erasures (tenant TEXT NOT NULL, owner TEXT NOT NULL, PRIMARY KEY (tenant, owner)) WITHOUT ROWID;

CREATE TABLE webhooks (
    task      BLOB    NOT NULL,
    id        TEXT    NOT NULL,
    settings  BLOB    NOT NULL,
    revision  INTEGER NOT NULL,
    delivered INTEGER NOT NULL,
    failures  INTEGER NOT NULL,
    due       INTEGER,
    holder    INTEGER,
    PRIMARY KEY (task, id)
);
CREATE INDEX webhooks_due ON webhooks (due) WHERE due IS NOT NULL;

CREATE TABLE api_keys (
    hash       BLOB    PRIMARY KEY,
    revision   INTEGER NOT NULL UNIQUE,
    grant_json TEXT
);

CREATE TABLE ledger (
    -- The microsecond of `created`, shifted left by 10 bits, plus a counter.
    key      INTEGER PRIMARY KEY,
    -- Whether `payment` begins with that microsecond, and so needs no index.
    dated    INTEGER NOT NULL,
    payment  TEXT    NOT NULL,
    step     INTEGER NOT NULL,
    due      INTEGER,
    created  INTEGER NOT NULL,
    number   INTEGER,
    alias    TEXT,
    transfer TEXT,
    task     BLOB,
    body     TEXT    NOT NULL
);
CREATE UNIQUE INDEX ledger_by_payment ON ledger (payment) WHERE dated = 0;
CREATE INDEX ledger_due ON ledger (due) WHERE due IS NOT NULL;
CREATE UNIQUE INDEX ledger_by_number ON ledger (number) WHERE number IS NOT NULL;
CREATE UNIQUE INDEX ledger_by_alias ON ledger (alias) WHERE alias IS NOT NULL;
CREATE UNIQUE INDEX ledger_by_transfer ON ledger (transfer) WHERE transfer IS NOT NULL;

-- Amounts are decimal text, since they can pass 64 bits.
CREATE TABLE balances (account TEXT PRIMARY KEY, amount TEXT NOT NULL) WITHOUT ROWID;

-- Has a row while the store is a copy whose ledger has not been compared with the chains.
CREATE TABLE copied (at INTEGER NOT NULL);
