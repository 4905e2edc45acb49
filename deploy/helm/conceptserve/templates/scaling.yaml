apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ include "conceptserve.name" . }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {{- include "conceptserve.selector" . | nindent 6 }}
{{- with .Values.autoscaling }}
{{- if .enabled }}
{{- if gt (int .minReplicas) (int .maxReplicas) }}
{{- fail "autoscaling.minReplicas is above autoscaling.maxReplicas" }}
{{- end }}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: {{ include "conceptserve.name" $ }}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: StatefulSet, name: {{ include "conceptserve.name" $ }}}
  minReplicas: {{ .minReplicas }}
  maxReplicas: {{ .maxReplicas }}
  metrics:
    - type: Pods
      pods:
        metric: {name: conceptserve_queue_seconds}
        target: {type: AverageValue, averageValue: {{ quote .queueSeconds }}}
  behavior:
    scaleDown: {stabilizationWindowSeconds: 600}
{{- end }}
{{- end }}
