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
chosen AS (
    SELECT id FROM (TABLE paused UNION ALL TABLE unpaid UNION ALL TABLE finished) expired
    WHERE EXISTS (SELECT FROM fondaco.leases WHERE id = $5)
),
