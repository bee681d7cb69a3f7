# For promtool test rules. Each alert must be quiet at first, and then fire for the right series alone.
rule_files: [alerts.yml]
tests:
  - interval: 1m
    input_series:
      - {series: 'postern_database_up{instance="a"}', values: 0x30}
      - {series: 'postern_database_up{instance="b"}', values: 1x30}
    alert_rule_test:
      - {alertname: PosternDatabaseDown, eval_time: 0m}
      - alertname: PosternDatabaseDown
        eval_time: 20m
        exp_alerts: [{exp_labels: {instance: a}, exp_annotations: {summary: "a cannot reach its database."}}]
  - interval: 1m
    input_series:
      - {series: 'postern_problems_total{instance="a",code="unavailable"}', values: 0+5x30}
      - {series: 'postern_problems_total{instance="b",code="invalid"}', values: 0+5x30}
    alert_rule_test:
      - {alertname: PosternRequestsFail, eval_time: 9m}
      - alertname: PosternRequestsFail
        eval_time: 20m
        exp_alerts: [{exp_labels: {instance: a}, exp_annotations: {summary: "Requests fail on a; its log has the causes."}}]
  - interval: 1m
    input_series:
      - {series: 'postern_source_oldest_unfinished_seconds{instance="a",source="queues/late"}', values: 400x30}
      - {series: 'postern_source_oldest_unfinished_seconds{instance="b",source="queues/late"}', values: 400x30}
      - {series: 'postern_source_oldest_unfinished_seconds{instance="a",source="queues/fine"}', values: 200x30}
      - {series: 'postern_source_oldest_unfinished_seconds{instance="b",source="queues/fine"}', values: 200x30}
    alert_rule_test:
      - {alertname: PosternConsumersAreBehind, eval_time: 4m}
      - alertname: PosternConsumersAreBehind
        eval_time: 20m
        exp_alerts: [{exp_labels: {source: queues/late}, exp_annotations: {summary: "A message in queues/late has waited over five minutes."}}]
  - interval: 1m
    input_series:
      - {series: 'postern_source_scrape_success{instance="a"}', values: 0x30}
      - {series: 'postern_source_scrape_success{instance="b"}', values: 1x10 0x20}
    alert_rule_test:
      - {alertname: PosternSourcesAreUnwatched, eval_time: 10m}
      - alertname: PosternSourcesAreUnwatched
        eval_time: 20m
        exp_alerts: [{exp_labels: {}, exp_annotations: {summary: "No gateway can read the sources' figures, so their alerts cannot fire."}}]
  - interval: 1m
    input_series:
      - {series: 'postern_source_messages{source="queues/a",state="dead"}', values: 1x30}
      - {series: 'postern_source_messages{source="queues/b",state="ready"}', values: 9x30}
    alert_rule_test:
      - {alertname: PosternHasDeadMessages, eval_time: 14m}
      - alertname: PosternHasDeadMessages
        eval_time: 20m
        exp_alerts: [{exp_labels: {source: queues/a}, exp_annotations: {summary: "queues/a has dead messages."}}]
  - interval: 1m
    input_series:
      - {series: 'postern_source_push_state{source="queues/a",state="paused"}', values: 1x30}
      - {series: 'postern_source_push_state{source="queues/b",state="paused"}', values: 0x30}
      - {series: 'postern_source_push_state{source="queues/b",state="active"}', values: 1x30}
    alert_rule_test:
      - {alertname: PosternPushIsStopped, eval_time: 4m}
      - alertname: PosternPushIsStopped
        eval_time: 20m
        exp_alerts: [{exp_labels: {source: queues/a, state: paused}, exp_annotations: {summary: "The push of queues/a is paused."}}]
  - interval: 1m
    input_series:
      - {series: 'postern_schedule_state{schedule="queues/a/schedules/s",state="failing"}', values: 0x5 1x25}
      - {series: 'postern_schedule_state{schedule="queues/b/schedules/s",state="paused"}', values: 1x30}
    alert_rule_test:
      - {alertname: PosternScheduleFails, eval_time: 4m}
      - alertname: PosternScheduleFails
        eval_time: 20m
        exp_alerts: [{exp_labels: {schedule: queues/a/schedules/s}, exp_annotations: {summary: "The last tick of queues/a/schedules/s was refused."}}]
  - interval: 1m
    input_series:
      - {series: 'postern_pool_wait_seconds_total{instance="a"}', values: 0+60x30}
      - {series: 'postern_pool_wait_seconds_total{instance="b"}', values: 0+6x30}
    alert_rule_test:
      - {alertname: PosternPoolIsTooSmall, eval_time: 9m}
      - alertname: PosternPoolIsTooSmall
        eval_time: 20m
        exp_alerts: [{exp_labels: {instance: a}, exp_annotations: {summary: "Work on a waits for database connections."}}]
