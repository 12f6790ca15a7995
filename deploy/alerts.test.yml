# promtool test rules deploy/alerts.test.yml
# The series have a value for each minute. A check without `exp_alerts` expects silence.
rule_files: [alerts.yml]

tests:
  - name: no process answers
    interval: 1m
    input_series:
      - series: 'up{job="snowsink", instance="a"}'
        values: 0x30
      - series: 'up{job="snowsink", instance="b"}'
        values: 1x9 0x20
    alert_rule_test:
      - { alertname: SnowsinkDown, eval_time: 14m }
      - alertname: SnowsinkDown
        eval_time: 16m
        exp_alerts:
          - exp_labels: { severity: critical }
            exp_annotations:
              summary: No snowsink process answers. Kafka keeps the records until its retention ends.

  - name: a process stays unready
    interval: 1m
    input_series:
      - series: 'snowsink_ready{instance="a"}'
        values: 1 0x10
      - series: 'snowsink_ready{instance="b"}'
        values: 1x10
    alert_rule_test:
      - { alertname: SnowsinkNotReady, eval_time: 5m }
      - alertname: SnowsinkNotReady
        eval_time: 7m
        exp_alerts:
          - exp_labels: { severity: critical, instance: a }
            exp_annotations:
              summary: a makes no progress. Its /readyz gives the reason.

  - name: a table stops
    interval: 1m
    input_series:
      - series: 'snowsink_table_state{table="T", state="failed"}'
        values: 0 0 1
      - series: 'snowsink_table_state{table="T", state="streaming"}'
        values: 1 1 0
    alert_rule_test:
      - { alertname: SnowsinkTableStopped, eval_time: 1m }
      - alertname: SnowsinkTableStopped
        eval_time: 2m
        exp_alerts:
          - exp_labels: { severity: critical, table: T, state: failed }
            exp_annotations:
              summary: T has stopped. The status page and the log give the reason.

  - name: a table that has not stopped is stuck
    interval: 1m
    input_series:
      - series: 'snowsink_table_stuck{table="T"}'
        values: 0 1x10
      - series: 'snowsink_table_state{table="T", state="failed"}'
        values: 0x11
      - series: 'snowsink_table_stuck{table="STOPPED"}'
        values: 1x11
      - series: 'snowsink_table_state{table="STOPPED", state="failed"}'
        values: 1x11
    alert_rule_test:
      - { alertname: SnowsinkTableStalled, eval_time: 5m }
      - alertname: SnowsinkTableStalled
        eval_time: 7m
        exp_alerts:
          - exp_labels: { severity: critical, table: T }
            exp_annotations:
              summary: T has a backlog and makes no progress. The status page gives the reason.

  - name: rows are rejected
    interval: 1m
    input_series:
      - series: 'snowsink_rejected_rows_total{table="GROWS"}'
        values: 0x19 1x40
      - series: 'snowsink_rejected_rows_total{table="NEW"}'
        values: _x20 3x40
      - series: 'snowsink_rejected_rows_total{table="SOUND"}'
        values: 0x60
    alert_rule_test:
      - { alertname: SnowsinkRowsRejected, eval_time: 19m }
      - alertname: SnowsinkRowsRejected
        eval_time: 21m
        exp_alerts:
          - exp_labels: { severity: critical, table: GROWS }
            exp_annotations:
              summary: Snowflake dropped rows of GROWS. They are in its changelog's ERROR_TABLE.
          - exp_labels: { severity: critical, table: NEW }
            exp_annotations:
              summary: Snowflake dropped rows of NEW. They are in its changelog's ERROR_TABLE.
      - { alertname: SnowsinkRowsRejected, eval_time: 40m }

  - name: records become dead letters
    interval: 1m
    input_series:
      - series: 'snowsink_dead_letters_total{table="GROWS"}'
        values: 0x19 1x40
      - series: 'snowsink_dead_letters_total{table="NEW"}'
        values: _x20 3x40
      - series: 'snowsink_dead_letters_total{table="SOUND"}'
        values: 0x60
    alert_rule_test:
      - { alertname: SnowsinkDeadLetters, eval_time: 19m }
      - alertname: SnowsinkDeadLetters
        eval_time: 21m
        exp_alerts:
          - exp_labels: { severity: warning, table: GROWS }
            exp_annotations:
              summary: Records of GROWS could not become rows. See `snowsink dead-letters`.
          - exp_labels: { severity: warning, table: NEW }
            exp_annotations:
              summary: Records of NEW could not become rows. See `snowsink dead-letters`.
      - { alertname: SnowsinkDeadLetters, eval_time: 40m }

  - name: values are rescued
    interval: 1m
    input_series:
      - series: 'snowsink_rescued_values_total{table="GROWS"}'
        values: 0x19 1x40
      - series: 'snowsink_rescued_values_total{table="NEW"}'
        values: _x20 3x40
      - series: 'snowsink_rescued_values_total{table="SOUND"}'
        values: 0x60
    alert_rule_test:
      - { alertname: SnowsinkValuesRescued, eval_time: 19m }
      - alertname: SnowsinkValuesRescued
        eval_time: 21m
        exp_alerts:
          - exp_labels: { severity: warning, table: GROWS }
            exp_annotations:
              summary: Values of GROWS did not fit their columns. They are in __RESCUED.
          - exp_labels: { severity: warning, table: NEW }
            exp_annotations:
              summary: Values of NEW did not fit their columns. They are in __RESCUED.
      - { alertname: SnowsinkValuesRescued, eval_time: 40m }

  - name: a source falls silent for every process
    interval: 1m
    input_series:
      - series: 'snowsink_source_age_seconds{source="stopped", instance="a"}'
        values: 0+60x30
      - series: 'snowsink_source_age_seconds{source="stopped", instance="b"}'
        values: 600+60x30
      - series: 'snowsink_source_age_seconds{source="alive", instance="a"}'
        values: 0+60x30
      - series: 'snowsink_source_age_seconds{source="alive", instance="b"}'
        values: 10x30
    alert_rule_test:
      - { alertname: SnowsinkSourceSilent, eval_time: 20m }
      - alertname: SnowsinkSourceSilent
        eval_time: 22m
        exp_alerts:
          - exp_labels: { severity: warning, source: stopped }
            exp_annotations:
              summary: stopped has sent no event or heartbeat for 22m 0s. Check its connector.

  - name: a long lag grows
    interval: 1m
    input_series:
      - series: 'snowsink_lag_offsets{table="T"}'
        values: 200000+1000x30
      - series: 'snowsink_lag_offsets{table="CATCHING_UP"}'
        values: 900000-1000x30
      - series: 'snowsink_lag_offsets{table="SHORT"}'
        values: 0+1000x30
    alert_rule_test:
      - { alertname: SnowsinkLagGrowing, eval_time: 10m }
      - alertname: SnowsinkLagGrowing
        eval_time: 20m
        exp_alerts:
          - exp_labels: { severity: warning, table: T }
            exp_annotations:
              summary: T is 220k offsets behind, and falling further.

  - name: commits are slow
    interval: 1m
    input_series:
      - series: 'snowsink_commits_total{table="T"}'
        values: 0+60x30
      - series: 'snowsink_commit_latency_seconds_total{table="T"}'
        values: 0+3840x30
      - series: 'snowsink_commits_total{table="IDLE"}'
        values: 5x30
      - series: 'snowsink_commit_latency_seconds_total{table="IDLE"}'
        values: 500x30
    alert_rule_test:
      - { alertname: SnowsinkCommitsSlow, eval_time: 5m }
      - alertname: SnowsinkCommitsSlow
        eval_time: 20m
        exp_alerts:
          - exp_labels: { severity: warning, table: T }
            exp_annotations:
              summary: Snowflake takes 1m 4s to commit rows of T.

  - name: a table stays at its rate limit
    interval: 1m
    input_series:
      - series: 'snowsink_held_back{table="T"}'
        values: 1x60
      - series: 'snowsink_held_back{table="BURST"}'
        values: 0x20 1x5 0x40
    alert_rule_test:
      - { alertname: SnowsinkHeldBack, eval_time: 25m }
      - alertname: SnowsinkHeldBack
        eval_time: 60m
        exp_alerts:
          - exp_labels: { severity: warning, table: T }
            exp_annotations:
              summary: T is at the rate limit of its channels. Raise channels_per_partition.

  - name: a current-state table has a problem
    interval: 1m
    input_series:
      - series: 'snowsink_current_problem{table="T"}'
        values: 0 1x20
    alert_rule_test:
      - { alertname: SnowsinkCurrentStateProblem, eval_time: 10m }
      - alertname: SnowsinkCurrentStateProblem
        eval_time: 12m
        exp_alerts:
          - exp_labels: { severity: warning, table: T }
            exp_annotations:
              summary: T is not being kept up to date. `snowsink status` gives the reason.

  - name: a table is in doubt until that is cleared
    interval: 1m
    input_series:
      - series: 'snowsink_in_doubt{table="T"}'
        values: 0 1 0
    alert_rule_test:
      - { alertname: SnowsinkTableInDoubt, eval_time: 0m }
      - alertname: SnowsinkTableInDoubt
        eval_time: 1m
        exp_alerts:
          - exp_labels: { severity: warning, table: T }
            exp_annotations:
              summary: T may differ from its source. `snowsink status` gives the cause.
      - { alertname: SnowsinkTableInDoubt, eval_time: 2m }

  - name: refreshes stop
    interval: 1m
    input_series:
      - series: 'snowsink_current_staleness_seconds{table="T"}'
        values: 0+60x30
      - series: 'snowsink_current_target_lag_seconds{table="T"}'
        values: 60x30
      - series: 'snowsink_current_staleness_seconds{table="HOURLY"}'
        values: 0+60x30
      - series: 'snowsink_current_target_lag_seconds{table="HOURLY"}'
        values: 3600x30
    alert_rule_test:
      - { alertname: SnowsinkCurrentStateStale, eval_time: 20m }
      - alertname: SnowsinkCurrentStateStale
        eval_time: 25m
        exp_alerts:
          - exp_labels: { severity: warning, table: T }
            exp_annotations:
              summary: T was last refreshed 25m 0s ago.
