# Prometheus alert rules. They expect the gateways to be scraped as the job "sluicegate".
groups:
  - name: sluicegate
    rules:
      - alert: SluicegateDown
        expr: up{job="sluicegate"} == 0 or absent(up{job="sluicegate"})
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: A gateway's metrics cannot be scraped

      - alert: SluicegateFailingPosts
        expr: |
          sum(rate(sluicegate_requests_total{route=~"publish|produce_stream", status=~"5.."}[5m]))
            / sum(rate(sluicegate_requests_total{route=~"publish|produce_stream"}[5m])) > 0.05
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: Over 5% of posts fail on the gateway's side

      # An app never drops what was refused, and waits up to four hours before it tries again.
      - alert: SluicegateUploadsStuck
        expr: |
          sum by (reason, topic) (increase(sluicegate_refusals_total{reason=~"forbidden|invalid_.*|malformed_.*|schema_not_named|too_large|unknown_.*|unusable_schema"}[5h])) > 0
        for: 6h
        labels: {severity: warning}
        annotations:
          summary: Posts keep being refused as {{ $labels.reason }}

      - alert: SluicegateTokensRejected
        expr: |
          sum(rate(sluicegate_requests_total{route="publish", status="401"}[15m]))
            / sum(rate(sluicegate_requests_total{route="publish"}[15m])) > 0.25
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: Over 25% of posts carry a token that is not accepted

      # A series begins with its first count, which increase() does not see.
      - alert: SluicegateRecordsQuarantined
        expr: |
          sum by (topic) (
            increase(sluicegate_quarantined_records_total[1h]) > 0
            or (sluicegate_quarantined_records_total unless sluicegate_quarantined_records_total offset 1h)
          )
        labels: {severity: warning}
        annotations:
          summary: Records for {{ $labels.topic }} were quarantined

      - alert: SluicegateSenderOverQuota
        expr: sum by (topic) (rate(sluicegate_refusals_total{reason="quota_exceeded"}[15m])) > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: A sender to {{ $labels.topic }} keeps exceeding its quota

      - alert: SluicegateMembersIgnored
        expr: sum by (topic) (increase(sluicegate_ignored_members_total[1h])) > 0
        for: 2h
        labels: {severity: info}
        annotations:
          summary: Clients send members that {{ $labels.topic }} does not store

      - alert: SluicegateSlowPosts
        expr: |
          histogram_quantile(0.95, sum by (le) (rate(sluicegate_request_seconds_bucket{route="publish"}[5m]))) > 5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Over 5% of posts take more than half of the 10 s that the Android app waits

      # One topic can fill only three quarters of a queue.
      - alert: SluicegateQueueFilling
        expr: avg_over_time(sluicegate_queue_fill_ratio[5m]) > 0.7
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Kafka acknowledges records more slowly than they arrive

      - alert: SluicegateProcessesRestarting
        expr: increase(sluicegate_restarts_total[30m]) > 2
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.process }} processes keep ending unexpectedly"

      - alert: SluicegateCacheStale
        expr: sluicegate_cache_healthy == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The gateway cannot refresh its {{ $labels.cache }}

      - alert: SluicegateBlockListStale
        expr: time() - sluicegate_blocks_confirmed_timestamp_seconds > 60
        labels: {severity: critical}
        annotations:
          summary: The block list cannot be read, and posts will be refused after five minutes

      - alert: SluicegateCertificateExpiring
        expr: sluicegate_kafka_certificate_expiry_timestamp_seconds - time() < 14 * 86400
        labels: {severity: warning}
        annotations:
          summary: The Kafka client certificate expires within 14 days

      - alert: SluicegateLogLinesDropped
        expr: increase(sluicegate_dropped_log_lines_total[30m]) > 0
        labels: {severity: warning}
        annotations:
          summary: The log is not being read, so it lacks some requests
