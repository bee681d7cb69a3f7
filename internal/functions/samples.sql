-- Finding the sources that are worth counting, and keeping the last hour of their counts.

-- The sources that may have unfinished deliveries. It hops from source to source in each
-- index, so empty sources and deep backlogs cost it nothing.
CREATE FUNCTION fn.occupied_sources() RETURNS bigint[]
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN ARRAY(
        WITH RECURSIVE ready (id) AS (
            SELECT 0::bigint UNION ALL
            SELECT (SELECT source_id FROM deliveries WHERE source_id > last.id AND place IS NOT NULL ORDER BY source_id, place LIMIT 1)
            FROM ready last WHERE id IS NOT NULL
        ), leased (id) AS (
            SELECT 0::bigint UNION ALL
            SELECT (SELECT source_id FROM deliveries WHERE source_id > last.id AND leased_until IS NOT NULL ORDER BY source_id, leased_until LIMIT 1)
            FROM leased last WHERE id IS NOT NULL
        ), in_runs (id) AS (
            SELECT 0::bigint UNION ALL
            SELECT (SELECT source_id FROM runs WHERE source_id > last.id AND leased_until IS NOT NULL ORDER BY source_id, leased_until LIMIT 1)
            FROM in_runs last WHERE id IS NOT NULL
        ), aside (id) AS (
            SELECT 0::bigint UNION ALL
            SELECT (SELECT source_id FROM deliveries WHERE source_id > last.id AND state IN ('scheduled', 'retrying', 'dead', 'parked')
                    ORDER BY source_id, state, message_id LIMIT 1)
            FROM aside last WHERE id IS NOT NULL
        )
        SELECT id FROM (TABLE ready UNION TABLE leased UNION TABLE in_runs UNION TABLE aside) found WHERE id > 0);
END $$;

-- The sources whose counts may have changed since p_last, or ever if that is NULL. Only a claim leaves
-- no entry in the journal, and that changes no backlog. What has left the journal is in minutes.
CREATE FUNCTION fn.changed_sources(p_last timestamptz) RETURNS bigint[]
LANGUAGE plpgsql STABLE AS $$
DECLARE
    v_ids bigint[] := ARRAY(
        WITH RECURSIVE journaled (id) AS (
            SELECT 0::bigint UNION ALL
            SELECT (SELECT source_id FROM journal WHERE source_id > last.id ORDER BY source_id, tx LIMIT 1) FROM journaled last WHERE id IS NOT NULL
        )
        SELECT id FROM journaled WHERE id > 0);
BEGIN
    IF p_last > now() - interval '90 seconds' THEN
        RETURN v_ids;
    END IF;
    RETURN ARRAY(
        SELECT unnest(v_ids)
        UNION SELECT source_id FROM minutes WHERE start >= CASE WHEN p_last > now() - interval '55 minutes' THEN p_last - interval '1 minute' ELSE '-infinity' END
        UNION SELECT source_id FROM samples WHERE until IS NULL AND (SELECT true FROM sources WHERE id = source_id) IS NULL);
END $$;

-- Counts sources, and notes those whose counts have changed. One that has been deleted counts as empty.
CREATE FUNCTION fn.sample(p_sources bigint[]) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    v_source bigint;
    v_last samples;
    v_backlog bigint;
    v_dead bigint;
BEGIN
    FOREACH v_source IN ARRAY p_sources LOOP
        SELECT * INTO v_last FROM samples WHERE source_id = v_source ORDER BY since DESC LIMIT 1;
        SELECT coalesce(sum(c.ready + c.scheduled + c.leased), 0), coalesce(sum(c.dead), 0) INTO v_backlog, v_dead
        FROM sources s, fn.count_deliveries(s.id, NULL) c WHERE s.id = v_source;
        CONTINUE WHEN v_last.since >= now() OR (v_last.until IS NULL AND v_last.backlog = v_backlog AND v_last.dead = v_dead);
        UPDATE samples SET until = now() WHERE source_id = v_source AND since = v_last.since AND until IS NULL;
        IF v_backlog + v_dead > 0 THEN
            INSERT INTO samples VALUES (v_source, now(), NULL, v_backlog, v_dead);
        END IF;
    END LOOP;
END $$;

-- Deletes some samples that ended over an hour ago, and returns whether more may be left.
CREATE FUNCTION fn.trim_samples() RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    v_rows tid[] := ARRAY(SELECT ctid FROM samples WHERE until < now() - interval '61 minutes' ORDER BY until LIMIT 5000 FOR UPDATE SKIP LOCKED);
BEGIN
    DELETE FROM samples WHERE ctid = ANY (v_rows);
    RETURN cardinality(v_rows) = 5000;
END $$;
