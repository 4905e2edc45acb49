# For prometheus-adapter's Helm chart: each pod's mean wait for the encoder, or for decoding if that
# is longer. An idle pod gives 0.
rules:
  custom:
    - seriesQuery: conceptserve_queue_duration_seconds_sum{namespace!="",pod!=""}
      resources:
        overrides:
          namespace: {resource: namespace}
          pod: {resource: pod}
      name: {matches: ".*", as: conceptserve_queue_seconds}
      metricsQuery: |
        max by (<<.GroupBy>>) (
          rate(conceptserve_queue_duration_seconds_sum{<<.LabelMatchers>>}[2m])
          / clamp_min(rate(conceptserve_queue_duration_seconds_count{<<.LabelMatchers>>}[2m]), 0.001)
        )
