# Headless, because a gRPC client keeps its connection. Put a proxy that balances calls in front.
apiVersion: v1
kind: Service
metadata:
  name: {{ include "conceptserve.name" . }}
spec:
  clusterIP: None
  selector: {{- include "conceptserve.selector" . | nindent 4 }}
  ports:
    - {name: grpc, port: 50051, targetPort: grpc}
    - {name: metrics, port: 9464, targetPort: metrics}
{{- if .Values.http.enabled }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ include "conceptserve.name" . }}-http
spec:
  selector: {{- include "conceptserve.selector" . | nindent 4 }}
  ports:
    - {name: http, port: {{ .Values.http.port }}, targetPort: http}
{{- end }}
