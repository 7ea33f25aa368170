# What Thinkmeter cannot be relied on to say about itself.
groups:
  - name: thinkmeter
    rules:
      - alert: ThinkmeterDown
        expr: up{job="thinkmeter"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: Thinkmeter does not answer, so its own alerts are not being evaluated.
      - alert: ThinkmeterStoreDown
        expr: thinkmeter_store_up == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: Spans cannot be stored. Check the disk, or the ClickHouse server.
      - alert: ThinkmeterHasNoSingleLeader
        expr: sum(thinkmeter_leader) != 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Exactly one replica must settle spans and evaluate alerts.
      - alert: ThinkmeterFiguresBehind
        expr: thinkmeter_rollup_lag_seconds > 120
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Pages and alerts are more than two minutes behind ingest.
      - alert: ThinkmeterDoesNotCountSpans
        expr: thinkmeter_settling_stalled + thinkmeter_set_aside_spans > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: Spans are stored and are not reaching the figures. Any page says why.
      - alert: ThinkmeterRejectsSpans
        expr: rate(thinkmeter_spans_rejected_total[10m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Spans are being rejected. The Data quality page says whose, and why.
      - alert: ThinkmeterAlertsFail
        expr: rate(thinkmeter_alert_evaluation_failures_total[5m]) + rate(thinkmeter_alert_delivery_failures_total[5m]) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Alert rules fail, or their messages are not getting through.
