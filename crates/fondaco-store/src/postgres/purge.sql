WITH paused AS (
    SELECT id FROM fondaco.tasks WHERE stage IN (3, 4) AND updated < $1 LIMIT $4 FOR UPDATE SKIP LOCKED
),
unpaid AS (
    SELECT id FROM fondaco.tasks WHERE holder = -1 AND updated < $6 LIMIT $4 FOR UPDATE SKIP LOCKED
),
-- A task is older than its last update, so finished ones are found by their ids, with no index of their own.
finished AS (
    SELECT id FROM fondaco.tasks WHERE id <= $2 AND stage >= 5 AND updated < $3
    ORDER BY id LIMIT $4 FOR UPDATE SKIP LOCKED
),
purged AS (
    DELETE FROM fondaco.tasks WHERE id = ANY (ARRAY(TABLE paused UNION ALL TABLE unpaid UNION ALL TABLE finished))
        AND EXISTS (SELECT FROM fondaco.leases WHERE id = $5)
    RETURNING id, owner, tenant, agent, stage,
        length(opening) + (SELECT coalesce(sum(length(events)), 0) FROM fondaco.segments WHERE task = tasks.id) AS bytes
),
emptied AS (
    DELETE FROM fondaco.segments WHERE task = ANY (ARRAY(SELECT id FROM purged))
),
tallied AS (
    INSERT INTO fondaco.tallies AS tally
    SELECT owner, tenant, agent, stage, 16, -count(*), -sum(bytes) FROM purged
    WHERE owner <> '' GROUP BY 1, 2, 3, 4 ORDER BY 1, 2, 3, 4
    ON CONFLICT (tenant, owner, agent, stage, slot) DO UPDATE
    SET tasks = tally.tasks + excluded.tasks, bytes = tally.bytes + excluded.bytes
)
SELECT id FROM purged
