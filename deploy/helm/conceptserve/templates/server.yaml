apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ include "conceptserve.name" . }}
spec:
  serviceName: {{ include "conceptserve.name" . }}
  {{- if not .Values.autoscaling.enabled }}
  replicas: {{ .Values.replicas }}
  {{- end }}
  podManagementPolicy: Parallel
  minReadySeconds: 10
  selector:
    matchLabels: {{- include "conceptserve.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "conceptserve.selector" . | nindent 8 }}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "9464"}
    spec:
      automountServiceAccountToken: false
      # A service's name must not turn into a setting of the server.
      enableServiceLinks: false
      # The pause before stopping, the server's draining, and some to spare.
      terminationGracePeriodSeconds: {{ dig "drain_seconds" 20 .Values.settings | ceil | add 15 }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      imagePullSecrets: [{{ range .Values.image.pullSecrets }}{name: {{ quote . }}}, {{ end }}]
      nodeSelector: {{ toJson .Values.nodeSelector }}
      {{- $tolerations := .Values.tolerations }}
      {{- $resources := deepCopy .Values.resources }}
      {{- if .Values.gpu }}
      {{- $tolerations = append $tolerations (dict "key" "nvidia.com/gpu" "operator" "Exists" "effect" "NoSchedule") }}
      {{- $resources = merge $resources (dict "limits" (dict "nvidia.com/gpu" 1)) }}
      {{- end }}
      tolerations: {{ toJson $tolerations }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "conceptserve.selector" . | nindent 14 }}
      containers:
        - name: server
          image: "{{ .Values.image.repository }}:{{ .Values.image.tag | default (ternary "cuda" "latest" .Values.gpu) }}"
          args: [serve, /models]
          env:
            {{- include "conceptserve.settings" . | trim | nindent 12 }}
            {{- if .Values.audit.enabled }}
            - name: CONCEPTSERVE_SERVE_AUDIT_KEY
              valueFrom:
                secretKeyRef: {name: {{ quote .Values.keysSecret }}, key: audit-key}
            {{- end }}
            {{- with .Values.casesSecret }}
            - name: CONCEPTSERVE_SERVE_CASES
              valueFrom:
                secretKeyRef: {name: {{ quote . }}, key: url}
            {{- end }}
          ports:
            - {name: grpc, containerPort: 50051}
            - {name: metrics, containerPort: 9464}
            {{- if .Values.http.enabled }}
            - {name: http, containerPort: {{ .Values.http.port }}}
            {{- end }}
          startupProbe: {httpGet: {path: /livez, port: metrics}, periodSeconds: 2, failureThreshold: 150}
          livenessProbe: {httpGet: {path: /livez, port: metrics}, timeoutSeconds: 5}
          readinessProbe: {httpGet: {path: /readyz, port: metrics}, periodSeconds: 2, timeoutSeconds: 2}
          # Keeps answering while the pod's removal reaches every proxy.
          lifecycle: {preStop: {exec: {command: [sleep, "5"]}}}
          resources: {{ toJson $resources }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: models, mountPath: /models, readOnly: true}
            - {name: keys, mountPath: /keys, readOnly: true}
            - {name: tmp, mountPath: /tmp}
            {{- if .Values.tlsSecret }}
            - {name: tls, mountPath: /tls, readOnly: true}
            {{- end }}
            {{- if .Values.audit.enabled }}
            - {name: audit, mountPath: /audit}
            {{- end }}
      volumes:
        - {name: models, persistentVolumeClaim: {claimName: {{ quote .Values.modelsClaim }}, readOnly: true}}
        - {name: keys, secret: {secretName: {{ quote .Values.keysSecret }}}}
        - {name: tmp, emptyDir: {}}
        {{- with .Values.tlsSecret }}
        - {name: tls, secret: {secretName: {{ quote . }}}}
        {{- end }}
  {{- if .Values.audit.enabled }}
  volumeClaimTemplates:
    - metadata: {name: audit}
      spec:
        accessModes: [ReadWriteOnce]
        {{- with .Values.audit.storageClass }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources: {requests: {storage: {{ quote .Values.audit.size }}}}
  {{- end }}
