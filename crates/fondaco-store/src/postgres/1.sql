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
    due      int8,
    created  int8             NOT NULL,
    number   int8,
    alias    text COLLATE "C",
    transfer text COLLATE "C",
    task     uuid,
    body     text             NOT NULL
);
CREATE INDEX ledger_by_time ON fondaco.ledger (created, payment);
CREATE INDEX ledger_due ON fondaco.ledger (due) WHERE due IS NOT NULL;
CREATE UNIQUE INDEX ledger_by_number ON fondaco.ledger (number) WHERE number IS NOT NULL;
CREATE UNIQUE INDEX ledger_by_alias ON fondaco.ledger (alias) WHERE alias IS NOT NULL;
CREATE UNIQUE INDEX ledger_by_transfer ON fondaco.ledger (transfer) WHERE transfer IS NOT NULL;

CREATE TABLE fondaco.balances (account text COLLATE "C" PRIMARY KEY, amount numeric NOT NULL) WITH (fillfactor = 50);

CREATE TYPE fondaco.move AS (account text COLLATE "C", amount numeric, floor numeric);
CREATE TYPE fondaco.posting AS (
    payment text COLLATE "C", after int8, step int8, due int8, created int8, number int8, alias text COLLATE "C",
    transfer text COLLATE "C", task uuid, body text, moves fondaco.move[]
);

-- Applies what it can of postings that are sorted by payment. Balances are locked before that, and are written once.
CREATE FUNCTION fondaco.post(postings fondaco.posting[]) RETURNS TABLE (of_task uuid, is_applied bool)
LANGUAGE plpgsql AS $$
DECLARE
    it fondaco.posting;
    one fondaco.move;
    accounts text[];
    amounts numeric[];
BEGIN
    IF cardinality(postings) = 0 THEN
        RETURN;
    END IF;
    WITH locked AS (
        INSERT INTO fondaco.balances AS held
        SELECT DISTINCT m.account, 0 FROM unnest(postings) p, unnest(p.moves) m ORDER BY 1
        ON CONFLICT (account) DO UPDATE SET amount = held.amount RETURNING account, amount
    )
    SELECT array_agg(account), array_agg(amount) INTO accounts, amounts FROM locked;
    FOREACH it IN ARRAY postings LOOP
        of_task := it.task;
        is_applied := true;
        FOREACH one IN ARRAY it.moves LOOP
            is_applied := is_applied AND (one.amount > 0 OR amounts[array_position(accounts, one.account)] + one.amount >= one.floor);
        END LOOP;
        IF is_applied AND it.after = 0 THEN
            INSERT INTO fondaco.ledger
            VALUES (it.payment, it.step, it.due, it.created, it.number, it.alias, it.transfer, it.task, it.body)
            ON CONFLICT DO NOTHING;
            is_applied := FOUND;
        ELSIF is_applied THEN
            -- Only one server credits transfers. Should two ever race, the index fails the statement, which is given again.
            UPDATE fondaco.ledger SET step = it.step, due = it.due, transfer = it.transfer, body = it.body
            WHERE payment = it.payment AND step = it.after
                AND NOT EXISTS (SELECT FROM fondaco.ledger WHERE transfer = it.transfer AND payment <> it.payment);
            is_applied := FOUND;
        END IF;
        IF is_applied THEN
            FOREACH one IN ARRAY it.moves LOOP
                amounts[array_position(accounts, one.account)] := amounts[array_position(accounts, one.account)] + one.amount;
            END LOOP;
        END IF;
        RETURN NEXT;
    END LOOP;
    UPDATE fondaco.balances SET amount = amounts[array_position(accounts, account)] WHERE account = ANY (accounts);
END $$;

-- Has a row while the store is a copy whose ledger has not been compared with the chains.
CREATE TABLE fondaco.copied (at int8 NOT NULL);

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
