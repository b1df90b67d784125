-- Any role may LISTEN, and hints carry task ids, so the name of their channel is a secret.
CREATE TABLE fondaco.format (version int4 NOT NULL, channel text NOT NULL);
INSERT INTO fondaco.format VALUES (0, 'fondaco_' || replace(gen_random_uuid()::text, '-', ''));

-- A server can write while its row is here. Once the row has expired, any other server may delete it.
CREATE TABLE fondaco.leases (
    id      int8        PRIMARY KEY,
    taken   timestamptz NOT NULL,
    expires timestamptz NOT NULL
);

-- The columns mean what they do on SQLite.
CREATE TABLE fondaco.tasks (
    id            uuid             PRIMARY KEY,
    updated       int8             NOT NULL,
    seq           int8             NOT NULL,
    opening_count int8             NOT NULL,
    -- That of the last write, by which a retry finds that it was already applied.
    stamp         int8             NOT NULL,
    holder        int8,
    stage         int2             NOT NULL,
    joined        bool             NOT NULL,
    agent         text COLLATE "C" NOT NULL,
    tenant        text COLLATE "C" NOT NULL,
    owner         text COLLATE "C" NOT NULL,
    skill         text COLLATE "C" NOT NULL,
    context       text COLLATE "C" NOT NULL,
    opening       bytea            NOT NULL
) WITH (
    toast_tuple_target = 8160,
    -- Every task leaves dead rows, and the search for orphans walks their index entries until they are vacuumed.
    autovacuum_vacuum_scale_factor = 0.01
);
CREATE INDEX tasks_open ON fondaco.tasks (stage, updated) WHERE stage < 5;
CREATE INDEX tasks_unpaid ON fondaco.tasks (updated) WHERE holder = -1;
CREATE INDEX tasks_by_context ON fondaco.tasks (context, owner, tenant, agent, updated, id) WHERE joined;
CREATE INDEX tasks_by_owner ON fondaco.tasks (owner, tenant, agent, stage, updated, id) WHERE owner <> '';

CREATE TABLE fondaco.segments (
    task      uuid  NOT NULL,
    last_seq  int8  NOT NULL,
    count     int8  NOT NULL,
    has_story bool  NOT NULL,
    events    bytea NOT NULL,
    PRIMARY KEY (task, last_seq)
) WITH (toast_tuple_target = 8160);
-- The default compression is several times slower than the disk.
ALTER TABLE fondaco.segments ALTER events SET STORAGE EXTERNAL;

-- A tally is the sum of its slots. Servers mostly have different slots, so they do not queue for one row.
CREATE TABLE fondaco.tallies (
    owner  text COLLATE "C" NOT NULL,
    tenant text COLLATE "C" NOT NULL,
    agent  text COLLATE "C" NOT NULL,
    stage  int2             NOT NULL,
    slot   int2             NOT NULL,
    tasks  int8             NOT NULL,
    -- Only their sum over all stages means anything.
    bytes  int8             NOT NULL,
    PRIMARY KEY (tenant, owner, agent, stage, slot)
) WITH (fillfactor = 50);

CREATE TABLE fondaco.claims (
    fingerprint int8 PRIMARY KEY,
    expires     int8 NOT NULL,
    task        uuid NOT NULL
);
CREATE INDEX claims_by_expiry ON fondaco.claims (expires);

CREATE TABLE fondaco.webhooks (
    task      uuid             NOT NULL,
    id        text COLLATE "C" NOT NULL,
    settings  bytea            NOT NULL,
    revision  int8             NOT NULL,
    delivered int8             NOT NULL,
    failures  int8             NOT NULL,
    due       int8,
    holder    int8,
    PRIMARY KEY (task, id)
);
CREATE INDEX webhooks_due ON fondaco.webhooks (due) WHERE due IS NOT NULL;

CREATE TABLE fondaco.api_keys (
    hash       bytea PRIMARY KEY,
    revision   int8  NOT NULL UNIQUE,
    grant_json text
);

CREATE TABLE fondaco.ledger (
    payment  text COLLATE "C" PRIMARY KEY,
    step     int8             NOT NULL,
    due      bool             NOT NULL,
    created  int8             NOT NULL,
    number   int8,
    alias    text COLLATE "C",
    transfer text COLLATE "C",
    task     uuid,
    body     text             NOT NULL
);
CREATE INDEX ledger_by_time ON fondaco.ledger (created, payment);
CREATE INDEX ledger_due ON fondaco.ledger (created) WHERE due;
CREATE UNIQUE INDEX ledger_by_number ON fondaco.ledger (number) WHERE number IS NOT NULL;
CREATE UNIQUE INDEX ledger_by_alias ON fondaco.ledger (alias) WHERE alias IS NOT NULL;
CREATE UNIQUE INDEX ledger_by_transfer ON fondaco.ledger (transfer) WHERE transfer IS NOT NULL;

-- A function, so that a posting that does not apply leaves the rest of its statement alone.
CREATE FUNCTION fondaco.post(it fondaco.ledger) RETURNS bool LANGUAGE plpgsql AS $$
BEGIN
    IF it.step = 1 THEN
        INSERT INTO fondaco.ledger SELECT it.* ON CONFLICT DO NOTHING;
    ELSE
        -- Only one server credits transfers. Should two ever race, the index fails the statement, which is given again.
        UPDATE fondaco.ledger SET step = it.step, due = it.due, transfer = it.transfer, body = it.body
        WHERE payment = it.payment AND step = it.step - 1
            AND NOT EXISTS (SELECT FROM fondaco.ledger WHERE transfer = it.transfer AND payment <> it.payment);
    END IF;
    RETURN FOUND;
END $$;

-- A trigger, because it sees webhooks that were committed after the statement that fires it began.
CREATE FUNCTION fondaco.follow_task() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    IF TG_OP = 'DELETE' THEN
        DELETE FROM fondaco.webhooks WHERE task = old.id;
    ELSE
        UPDATE fondaco.webhooks SET due = 0 WHERE task = old.id AND due IS NULL;
    END IF;
    RETURN NULL;
END $$;
CREATE TRIGGER wakes_webhooks AFTER UPDATE ON fondaco.tasks
    FOR EACH ROW WHEN (old.stage IN (3, 4)) EXECUTE FUNCTION fondaco.follow_task();
CREATE TRIGGER deletes_webhooks AFTER DELETE ON fondaco.tasks FOR EACH ROW EXECUTE FUNCTION fondaco.follow_task();
