# Prometheus alert rules. docs/monitoring.md explains the metrics.
groups:
  - name: postern
    rules:
      - alert: PosternDatabaseDown
        expr: postern_database_up == 0
        for: 1m
        annotations: {summary: "{{ $labels.instance }} cannot reach its database."}
      - alert: PosternRequestsFail
        expr: sum by (instance) (rate(postern_problems_total{code=~"internal|unavailable|outcome_unknown"}[5m])) > 0
        for: 10m
        annotations: {summary: "Requests fail on {{ $labels.instance }}; its log has the causes."}
      - alert: PosternConsumersAreBehind
        expr: max by (source) (postern_source_oldest_unfinished_seconds) > 300
        for: 5m
        annotations: {summary: "A message in {{ $labels.source }} has waited over five minutes."}
      - alert: PosternSourcesAreUnwatched
        expr: max(postern_source_scrape_success) == 0
        for: 5m
        annotations: {summary: "No gateway can read the sources' figures, so their alerts cannot fire."}
      - alert: PosternHasDeadMessages
        expr: max by (source) (postern_source_messages{state="dead"}) > 0
        for: 15m
        annotations: {summary: "{{ $labels.source }} has dead messages."}
      - alert: PosternPushIsStopped
        expr: max by (source, state) (postern_source_push_state{state!="active"}) == 1
        for: 5m
        annotations: {summary: "The push of {{ $labels.source }} is {{ $labels.state }}."}
      - alert: PosternScheduleFails
        expr: max by (schedule) (postern_schedule_state{state="failing"}) == 1
        annotations: {summary: "The last tick of {{ $labels.schedule }} was refused."}
      - alert: PosternPoolIsTooSmall
        expr: rate(postern_pool_wait_seconds_total[5m]) > 0.5
        for: 10m
        annotations: {summary: "Work on {{ $labels.instance }} waits for database connections."}
