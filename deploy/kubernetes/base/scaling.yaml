apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: conceptserve
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: StatefulSet, name: conceptserve}
  minReplicas: 3
  maxReplicas: 10
  metrics:
    # From prometheus-adapter, with the rule in ../prometheus-adapter-values.yaml.
    - type: Pods
      pods:
        metric: {name: conceptserve_queue_seconds}
        target: {type: AverageValue, averageValue: 100m}
  behavior:
    scaleDown: {stabilizationWindowSeconds: 600}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: conceptserve
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app: conceptserve}
