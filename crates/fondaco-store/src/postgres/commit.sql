-- A whole batch in one statement, so that a server that freezes is never in the middle of a transaction, holding locks.
-- Tasks, claims, balances, payments and tallies are locked in that order, each by its key, so servers cannot deadlock.
WITH judged AS MATERIALIZED (
    SELECT w.*, old.stage AS old_stage, coalesce(old.seq, 0) + w.count AS new_seq,
        coalesce(old.opening_count = old.seq, true) AND coalesce(old.opening_bytes, 0) + length(w.events) <= $19 AS fits,
        CASE
            WHEN w.lease <> ALL (ARRAY(SELECT id FROM fondaco.leases)) THEN 'fenced'
            WHEN old.stamp = w.stamp THEN 'repeated'
            WHEN w.after = 0 AND old.seq IS NULL THEN 'due'
            WHEN old.stage < 5 AND old.seq = coalesce(w.after, old.seq) THEN 'due'
            ELSE 'conflict'
        END AS verdict
    FROM (
        SELECT * FROM unnest(
            $1::uuid[], $2::text[], $3::text[], $4::text[], $5::text[], $6::text[], $7::bool[], $8::int8[], $9::int8[],
            $10::bool[], $11::bytea[], $12::int2[], $13::int8[], $14::int8[], $15::int8[], $16::int8[], $17::int8[],
            $20::int8[]
        ) WITH ORDINALITY AS given (
            id, agent, tenant, owner, skill, context, joined, after, count,
            has_story, events, stage, updated, lease, stamp, fingerprint, expires, holder, position
        ) ORDER BY id
    ) w
    LEFT JOIN LATERAL (
        SELECT stage, seq, stamp, opening_count, length(opening) AS opening_bytes FROM fondaco.tasks
        WHERE id = w.id AND (agent, tenant, owner) = (w.agent, w.tenant, w.owner)
        FOR NO KEY UPDATE
    ) old ON true
),
-- A claim that is held is updated to itself: only so is its holder returned if that committed after we began.
claimed AS (
    INSERT INTO fondaco.claims AS held (fingerprint, expires, task)
    SELECT DISTINCT ON (fingerprint) fingerprint, expires, id FROM judged
    WHERE verdict = 'due' AND fingerprint IS NOT NULL ORDER BY fingerprint, position
    ON CONFLICT (fingerprint) DO UPDATE SET
        task = CASE WHEN held.expires > $18 THEN held.task ELSE excluded.task END,
        expires = CASE WHEN held.expires > $18 THEN held.expires ELSE excluded.expires END
    RETURNING fingerprint, expires, task
),
cleared AS MATERIALIZED (
    SELECT * FROM judged
    WHERE verdict = 'due' AND (fingerprint IS NULL OR (fingerprint, expires, id) IN (SELECT * FROM claimed))
),
posted AS MATERIALIZED (
    SELECT of_task AS task, is_applied FROM fondaco.post(ARRAY(
        SELECT it FROM json_populate_recordset(NULL::fondaco.posting, $21::text::json) it
        WHERE it.task IN (SELECT id FROM cleared) ORDER BY it.payment
    ))
),
due AS MATERIALIZED (
    SELECT * FROM cleared WHERE id NOT IN (SELECT task FROM posted WHERE NOT is_applied)
),
created AS (
    INSERT INTO fondaco.tasks
    SELECT id, updated, new_seq, CASE WHEN fits THEN count ELSE 0 END, stamp, holder,
        stage, joined, agent, tenant, owner, skill, context, CASE WHEN fits THEN events ELSE '' END
    FROM due WHERE old_stage IS NULL
),
extended AS (
    UPDATE fondaco.tasks SET
        seq = due.new_seq, stage = due.stage, updated = due.updated, stamp = due.stamp, holder = due.holder,
        opening_count = CASE WHEN due.fits THEN due.new_seq ELSE tasks.opening_count END,
        opening = CASE WHEN due.fits THEN tasks.opening || due.events ELSE tasks.opening END
    -- The second condition adds nothing, but keeps a plan that was made for an empty table from scanning a full one.
    FROM due WHERE tasks.id = due.id AND tasks.id = ANY (ARRAY(SELECT id FROM due WHERE old_stage IS NOT NULL))
),
appended AS (
    INSERT INTO fondaco.segments SELECT id, new_seq, count, has_story, events FROM due WHERE NOT fits AND count > 0
),
tallied AS (
    INSERT INTO fondaco.tallies AS tally
    SELECT owner, tenant, agent, change.stage, lease & 15, sum(change.tasks), sum(change.bytes)
    FROM due, LATERAL (VALUES (due.stage, 1, length(due.events)), (due.old_stage, -1, 0)) change (stage, tasks, bytes)
    WHERE owner <> '' AND change.stage IS NOT NULL
    GROUP BY 1, 2, 3, 4, 5 ORDER BY 1, 2, 3, 4, 5
    ON CONFLICT (tenant, owner, agent, stage, slot) DO UPDATE
    SET tasks = tally.tasks + excluded.tasks, bytes = tally.bytes + excluded.bytes
)
SELECT CASE WHEN id IN (SELECT task FROM posted WHERE NOT is_applied) THEN 'conflict' ELSE verdict END,
    CASE WHEN verdict = 'due' AND position NOT IN (SELECT position FROM cleared)
        THEN (SELECT task FROM claimed WHERE fingerprint = judged.fingerprint)
    END
FROM judged ORDER BY position
