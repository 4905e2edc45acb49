groups:
  - name: conceptserve
    rules:
      - alert: ConceptserveDown
        expr: up{job="conceptserve"} == 0 or absent(up{job="conceptserve"})
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: A replica does not answer, or none is left.
      - alert: ConceptserveFailing
        expr: |
          sum(rate(conceptserve_requests_total{status=~"INTERNAL|UNAVAILABLE"}[5m]))
            / sum(rate(conceptserve_requests_total[5m])) > 0.01
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Over 1% of calls fail through no fault of their callers. Read the server's log.
      - alert: ConceptserveRefusing
        expr: |
          sum(rate(conceptserve_requests_total{status="RESOURCE_EXHAUSTED"}[5m]))
            / sum(rate(conceptserve_requests_total[5m])) > 0.05
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Over 5% of calls meet a full queue, a rate limit or a size limit.
      - alert: ConceptserveVersionBroken
        expr: max by (model) (conceptserve_model_versions{state="broken"}) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: A version of {{ $labels.model }} does not load. Repair or remove it.
      - alert: ConceptserveFileUnusable
        expr: conceptserve_unusable_files > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: A key or certificate did not reload, or the audit log cannot be written.
      - alert: ConceptserveAuditLogLost
        expr: increase(conceptserve_audit_logs_lost_total[1h]) > 0
        labels: {severity: critical}
        annotations:
          summary: The audit log was deleted or cut while in use. The server's log has its anchor.
      - alert: ConceptserveCasesNotStored
        expr: conceptserve_case_store_behind > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: The case store's database is down or too slow. Cases cannot be confirmed.
      - alert: ConceptserveWorkersDying
        expr: increase(conceptserve_worker_deaths_total[15m]) > 2
        labels: {severity: warning}
        annotations:
          summary: Workers keep dying. Check the memory limit.
      - alert: ConceptserveInputsShifted
        # About 2% of familiar inputs score above 0.5. A histogram with buckets below 0 has no _count.
        expr: |
          1 - sum by (model) (increase(conceptserve_shift_score_bucket{le="0.5"}[1h]))
            / sum by (model) (increase(conceptserve_shift_score_bucket{le="+Inf"}[1h])) > 0.2
          and sum by (model) (increase(conceptserve_shift_score_bucket{le="+Inf"}[1h])) > 50
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Over 20% of the inputs of {{ $labels.model }} are unlike its training data.
      - record: conceptserve:correction_rate:6h
        expr: |
          sum by (model, concept) (increase(conceptserve_corrections_total[6h]))
            / on (model) group_left ()
          (sum by (model) (increase(conceptserve_inputs_total[6h])) > 50)
      - alert: ConceptserveCorrectionsRising
        expr: |
          conceptserve:correction_rate:6h
            > 0.05 + 2 * avg_over_time(conceptserve:correction_rate:6h[7d] offset 6h)
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: People set {{ $labels.concept }} of {{ $labels.model }} far more often than usual.
