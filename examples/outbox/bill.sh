#!/usr/bin/env bash
# Writes an invoice for each order, and exits once none has come for a second.
# Any number of these may run, and be killed, at any moment.
set -euo pipefail

source="${POSTERN_URL:-http://localhost:7470}/v1/topics/orders/subscriptions/billing"

while true; do
    response=$(curl --silent --show-error --fail-with-body --data '{"wait_ms": 1000}' "$source/receive")
    [[ $response == *'"receipt"'* ]] || break

    # If the message has gone to another worker meanwhile, the ack raises and the invoice is rolled back.
    psql "$DATABASE_URL" --no-psqlrc --quiet --output /dev/null --single-transaction \
        --set ON_ERROR_STOP=1 --set response="$response" --file - <<'SQL' || echo "left for another try" >&2
INSERT INTO invoices
SELECT id, cents FROM json_populate_record(NULL::orders, :'response'::json #> '{messages,0,body}');
SELECT postern.ack(:'response'::json #>> '{messages,0,receipt}');
SQL
done
