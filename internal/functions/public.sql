-- The functions of schema postern. They are replaced in place, which keeps their grants.
--
-- Both carry the planner settings of configure as SET clauses, which end with the call.
-- Timeouts and synchronous_commit stay the caller's.

CREATE OR REPLACE FUNCTION postern.send(destination text, message json, notify boolean DEFAULT true) RETURNS text
LANGUAGE plpgsql SECURITY DEFINER
SET search_path = postern_store, pg_temp
SET plan_cache_mode = force_generic_plan SET jit = off SET max_parallel_workers_per_gather = 0 SET cpu_operator_cost = 0.0001
SET enable_seqscan = off SET enable_bitmapscan = off SET enable_hashjoin = off SET enable_mergejoin = off
SET standard_conforming_strings = on SET extra_float_digits = 3
AS $$
DECLARE
    v_id bigint := fn.send(destination, message);
BEGIN
    IF notify IS NOT FALSE THEN
        PERFORM pg_notify('postern', '');
    END IF;
    RETURN fn.message_id(v_id);
END $$;

CREATE OR REPLACE FUNCTION postern.ack(receipt text) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER
SET search_path = postern_store, pg_temp
SET plan_cache_mode = force_generic_plan SET jit = off SET max_parallel_workers_per_gather = 0 SET cpu_operator_cost = 0.0001
SET enable_seqscan = off SET enable_bitmapscan = off SET enable_hashjoin = off SET enable_mergejoin = off
AS $$
BEGIN
    PERFORM fn.ack(receipt);
END $$;
