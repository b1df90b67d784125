-- Follows a WITH whose last table is `chosen`.
purged AS (
    DELETE FROM fondaco.tasks WHERE id = ANY (ARRAY(TABLE chosen))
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
