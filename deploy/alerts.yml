# Example Prometheus rules for snowsink. docs/operations.md explains the metrics.
groups:
  - name: snowsink
    rules:
      - alert: SnowsinkDown
        expr: absent(up{job="snowsink"} == 1)
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: No snowsink process answers. Kafka keeps the records until its retention ends.

      - alert: SnowsinkNotReady
        expr: snowsink_ready == 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} makes no progress. Its /readyz gives the reason."

      - alert: SnowsinkTableStopped
        expr: snowsink_table_state{state="failed"} == 1
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.table }} has stopped. The status page and the log give the reason."

      - alert: SnowsinkTableStalled
        expr: snowsink_table_stuck == 1 unless ignoring (state) snowsink_table_state{state="failed"} == 1
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.table }} has a backlog and makes no progress. The status page gives the reason."

      # `unless … offset` catches a table whose very first scrape has a count already.
      - alert: SnowsinkRowsRejected
        expr: >
          increase(snowsink_rejected_rows_total[15m]) > 0
          or (snowsink_rejected_rows_total > 0 unless snowsink_rejected_rows_total offset 15m)
        labels: { severity: critical }
        annotations:
          summary: "Snowflake dropped rows of {{ $labels.table }}. They are in its changelog's ERROR_TABLE."

      - alert: SnowsinkDeadLetters
        expr: >
          increase(snowsink_dead_letters_total[15m]) > 0
          or (snowsink_dead_letters_total > 0 unless snowsink_dead_letters_total offset 15m)
        labels: { severity: warning }
        annotations:
          summary: "Records of {{ $labels.table }} could not become rows. See `snowsink dead-letters`."

      - alert: SnowsinkValuesRescued
        expr: >
          increase(snowsink_rescued_values_total[15m]) > 0
          or (snowsink_rescued_values_total > 0 unless snowsink_rescued_values_total offset 15m)
        labels: { severity: warning }
        annotations:
          summary: "Values of {{ $labels.table }} did not fit their columns. They are in __RESCUED."

      # Every process reports every source, and the youngest sign of life counts.
      # Without Debezium's heartbeat, a source that has no changes is silent too.
      - alert: SnowsinkSourceSilent
        expr: min without (instance, pod) (snowsink_source_age_seconds) > 900
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.source }} has sent no event or heartbeat for {{ $value | humanizeDuration }}. Check its connector."

      - alert: SnowsinkLagGrowing
        expr: snowsink_lag_offsets > 100000 and deriv(snowsink_lag_offsets[10m]) > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.table }} is {{ $value | humanize }} offsets behind, and falling further."

      - alert: SnowsinkCommitsSlow
        expr: rate(snowsink_commit_latency_seconds_total[10m]) / rate(snowsink_commits_total[10m]) > 30
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "Snowflake takes {{ $value | humanizeDuration }} to commit rows of {{ $labels.table }}."

      - alert: SnowsinkHeldBack
        expr: avg_over_time(snowsink_held_back[30m]) > 0.5
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.table }} is at the rate limit of its channels. Raise channels_per_partition."

      - alert: SnowsinkCurrentStateProblem
        expr: snowsink_current_problem == 1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.table }} is not being kept up to date. `snowsink status` gives the reason."

      - alert: SnowsinkTableInDoubt
        expr: snowsink_in_doubt == 1
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.table }} may differ from its source. `snowsink status` gives the cause."

      # The data timestamp is read every five minutes, hence the margin.
      - alert: SnowsinkCurrentStateStale
        expr: snowsink_current_staleness_seconds > 2 * snowsink_current_target_lag_seconds + 600
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.table }} was last refreshed {{ $value | humanizeDuration }} ago."
