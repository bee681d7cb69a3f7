-- The sends of schedules. The gateway works out their ticks.

-- Sends one message for each of some schedules, which the caller has locked, and moves them on to their next ticks.
-- Like any send, one to a destination that is over its quota is refused.
CREATE FUNCTION fn.tick(p_messages fn.message_columns, p_paths text[], p_names text[], p_next_ats timestamptz[]) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    v_now timestamptz := clock_timestamp();
    v_found fn.destination_columns := fn.find_destinations(p_paths, NULL);
    v_to integer[] := ARRAY(SELECT CASE WHEN v_found.refusals[n] IS NULL THEN n ELSE 0 END FROM generate_subscripts(p_paths, 1) n);
BEGIN
    PERFORM fn.route(fn.store(p_messages, fn.next_message_ids(cardinality(p_paths)), v_to, v_found, v_now, '{}'), v_now);
    FOR n IN 1 .. cardinality(p_paths) LOOP
        UPDATE schedules SET last_at = CASE WHEN v_to[n] > 0 THEN next_at ELSE last_at END, last_error = v_found.refusals[n], next_at = p_next_ats[n]
        WHERE destination_id = v_found.ids[n] AND name = p_names[n] COLLATE "C";
    END LOOP;
END $$;
