# For `promtool test rules`. Each case has a series that must fire and one that must not.
rule_files: [../../docker/alerts.yml]
evaluation_interval: 1m
tests:
  - interval: 1m
    input_series:
      - {series: 'up{job="sluicegate", instance="a"}', values: 0x10}
      - {series: 'up{job="sluicegate", instance="b"}', values: 1 1 1 0 1 1}
    alert_rule_test:
      - alertname: SluicegateDown
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: critical, job: sluicegate, instance: a}
            exp_annotations: &down {summary: A gateway's metrics cannot be scraped}
      - alertname: SluicegateDown
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: critical, job: sluicegate}
            exp_annotations: *down

  - interval: 1m
    input_series:
      - {series: 'sluicegate_requests_total{route="publish", status="200"}', values: 0+100x120}
      - {series: 'sluicegate_requests_total{route="publish", status="503"}', values: 0+1x29 30+20x90}
      - {series: 'sluicegate_requests_total{route="publish", status="401"}', values: 0+5x59 300+90x60}
      - {series: 'sluicegate_requests_total{route="ready", status="503"}', values: 0+100x120}
    alert_rule_test:
      - {alertname: SluicegateFailingPosts, eval_time: 25m}
      - alertname: SluicegateFailingPosts
        eval_time: 50m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: Over 5% of posts fail on the gateway's side}
      - {alertname: SluicegateTokensRejected, eval_time: 55m}
      - alertname: SluicegateTokensRejected
        eval_time: 115m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: Over 25% of posts carry a token that is not accepted}

  # One phone that tries every four hours, a single mistake, and our own outage.
  - interval: 1m
    input_series:
      - series: 'sluicegate_refusals_total{reason="invalid_record", topic="stuck"}'
        values: 1x9 2x239 3x239 4x239
      - {series: 'sluicegate_refusals_total{reason="forbidden", topic="once"}', values: 1x9 2x700}
      - {series: 'sluicegate_refusals_total{reason="overloaded", topic="busy"}', values: 0+1x700}
    alert_rule_test:
      - alertname: SluicegateUploadsStuck
        eval_time: 8h
        exp_alerts:
          - exp_labels: {severity: warning, reason: invalid_record, topic: stuck}
            exp_annotations: {summary: Posts keep being refused as invalid_record}

  - interval: 1m
    input_series:
      - {series: 'sluicegate_quarantined_records_total{topic="old"}', values: 4x150}
      - {series: 'sluicegate_quarantined_records_total{topic="first"}', values: _x120 1x30}
      - {series: 'sluicegate_quarantined_records_total{topic="more"}', values: 4x120 5x30}
      - {series: 'sluicegate_ignored_members_total{topic="steady"}', values: 0+3x150}
      - {series: 'sluicegate_ignored_members_total{topic="once"}', values: 0x5 9x145}
    alert_rule_test:
      - alertname: SluicegateRecordsQuarantined
        eval_time: 140m
        exp_alerts:
          - exp_labels: {severity: warning, topic: first}
            exp_annotations: {summary: Records for first were quarantined}
          - exp_labels: {severity: warning, topic: more}
            exp_annotations: {summary: Records for more were quarantined}
      - alertname: SluicegateMembersIgnored
        eval_time: 140m
        exp_alerts:
          - exp_labels: {severity: info, topic: steady}
            exp_annotations: {summary: Clients send members that steady does not store}

  - interval: 1m
    input_series:
      - series: 'sluicegate_request_seconds_bucket{route="publish", le="5.0"}'
        values: 0+99x19 1980+50x30
      - {series: 'sluicegate_request_seconds_bucket{route="publish", le="10.0"}', values: 0+100x50}
      - {series: 'sluicegate_request_seconds_bucket{route="publish", le="+Inf"}', values: 0+100x50}
    alert_rule_test:
      - {alertname: SluicegateSlowPosts, eval_time: 18m}
      - alertname: SluicegateSlowPosts
        eval_time: 45m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: Over 5% of posts take more than half of the 10 s that the Android app waits

  - interval: 1m
    input_series:
      - {series: 'sluicegate_queue_fill_ratio{instance="full"}', values: 0.9x20}
      - {series: 'sluicegate_queue_fill_ratio{instance="burst"}', values: 0x12 1 1 0x6}
      - {series: 'sluicegate_restarts_total{process="producer"}', values: 0+1x20}
      - {series: 'sluicegate_restarts_total{process="web"}', values: 0x5 1x15}
      - {series: 'sluicegate_cache_healthy{cache="keys"}', values: 0x20}
      - {series: 'sluicegate_cache_healthy{cache="topics"}', values: 1x12 0x8}
    alert_rule_test:
      - alertname: SluicegateQueueFilling
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, instance: full}
            exp_annotations: {summary: Kafka acknowledges records more slowly than they arrive}
      - alertname: SluicegateProcessesRestarting
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, process: producer}
            exp_annotations: {summary: producer processes keep ending unexpectedly}
      - alertname: SluicegateCacheStale
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, cache: keys}
            exp_annotations: {summary: The gateway cannot refresh its keys}

  - interval: 1m
    input_series:
      - {series: 'sluicegate_refusals_total{reason="quota_exceeded", topic="flood"}', values: 0+2x90}
      - {series: 'sluicegate_refusals_total{reason="quota_exceeded", topic="backlog"}', values: 0+2x20 40x70}
      - {series: 'sluicegate_kafka_certificate_expiry_timestamp_seconds{instance="soon"}', values: 1000000x90}
      - {series: 'sluicegate_kafka_certificate_expiry_timestamp_seconds{instance="later"}', values: 2000000x90}
      - {series: 'sluicegate_dropped_log_lines_total{instance="unread"}', values: 0x70 9x20}
      - {series: 'sluicegate_dropped_log_lines_total{instance="mended"}', values: 0x10 9x80}
    alert_rule_test:
      - alertname: SluicegateSenderOverQuota
        eval_time: 80m
        exp_alerts:
          - exp_labels: {severity: warning, topic: flood}
            exp_annotations: {summary: A sender to flood keeps exceeding its quota}
      - alertname: SluicegateCertificateExpiring
        eval_time: 80m
        exp_alerts:
          - exp_labels: {severity: warning, instance: soon}
            exp_annotations: {summary: The Kafka client certificate expires within 14 days}
      - alertname: SluicegateLogLinesDropped
        eval_time: 80m
        exp_alerts:
          - exp_labels: {severity: warning, instance: unread}
            exp_annotations: {summary: "The log is not being read, so it lacks some requests"}

  - interval: 1m
    input_series:
      - {series: 'sluicegate_blocks_confirmed_timestamp_seconds{instance="cut-off"}', values: 0+60x5 300x5}
      - {series: 'sluicegate_blocks_confirmed_timestamp_seconds{instance="well"}', values: 0+60x11}
    alert_rule_test:
      - {alertname: SluicegateBlockListStale, eval_time: 6m}
      - alertname: SluicegateBlockListStale
        eval_time: 7m
        exp_alerts:
          - exp_labels: {severity: critical, instance: cut-off}
            exp_annotations: {summary: "The block list cannot be read, and posts will be refused after five minutes"}
