# Needs the claim `conceptserve-models` and the secrets `conceptserve-keys` and `conceptserve-tls`:
# see docs/operating.md. A StatefulSet, so that each replica has a disk for its own audit log, which
# outlives it.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: conceptserve
spec:
  serviceName: conceptserve
  podManagementPolicy: Parallel
  minReadySeconds: 10
  selector:
    matchLabels: {app: conceptserve}
  template:
    metadata:
      labels: {app: conceptserve}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "9464"}
    spec:
      automountServiceAccountToken: false
      # The pause before stopping, and then the server's 20 seconds of draining.
      terminationGracePeriodSeconds: 35
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app: conceptserve}
      containers:
        - name: server
          image: conceptserve
          args: [serve, /models]
          env:
            - {name: CONCEPTSERVE_SERVE_LOG_FORMAT, value: json}
            - {name: CONCEPTSERVE_SERVE_TLS_CERT, value: /tls/tls.crt}
            - {name: CONCEPTSERVE_SERVE_TLS_KEY, value: /tls/tls.key}
            - {name: CONCEPTSERVE_SERVE_API_KEYS_FILE, value: /keys/api-keys}
            - {name: CONCEPTSERVE_SERVE_STATE_KEYS_FILE, value: /keys/state-keys}
            - {name: CONCEPTSERVE_SERVE_AUDIT_LOG, value: /audit/audit.jsonl}
            - name: CONCEPTSERVE_SERVE_AUDIT_KEY
              valueFrom:
                secretKeyRef: {name: conceptserve-keys, key: audit-key}
          ports:
            - {name: grpc, containerPort: 50051}
            - {name: metrics, containerPort: 9464}
          # Over HTTP, because Kubernetes' gRPC probes cannot do TLS.
          startupProbe:
            httpGet: {path: /livez, port: metrics}
            periodSeconds: 2
            failureThreshold: 150
          livenessProbe:
            httpGet: {path: /livez, port: metrics}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 2
            timeoutSeconds: 2
          lifecycle:
            # Keeps answering while the pod's removal reaches every proxy.
            preStop:
              exec: {command: [sleep, "5"]}
          resources:
            requests: {cpu: "2", memory: 2Gi}
            limits: {cpu: "2", memory: 4Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: models, mountPath: /models, readOnly: true}
            - {name: keys, mountPath: /keys, readOnly: true}
            - {name: tls, mountPath: /tls, readOnly: true}
            - {name: audit, mountPath: /audit}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: models
          persistentVolumeClaim: {claimName: conceptserve-models, readOnly: true}
        - name: keys
          secret: {secretName: conceptserve-keys}
        - name: tls
          secret: {secretName: conceptserve-tls}
        - name: tmp
          emptyDir: {}
  volumeClaimTemplates:
    - metadata: {name: audit}
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 10Gi}
