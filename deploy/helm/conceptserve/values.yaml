# docs/operating.md says how to make the claim and the secrets that are named here.

image:
  # Build it from the Dockerfile, and push it to your own registry.
  repository: conceptserve
  # Empty: `latest`, or `cuda` with a GPU.
  tag: ""
  pullSecrets: []

# A claim that every replica can read, with a folder for each model and version.
modelsClaim: conceptserve-models
# A secret with the entries `api-keys`, `state-keys` and, for the audit log, `audit-key`.
keysSecret: conceptserve-keys
# A secret of the type kubernetes.io/tls. Empty: no TLS, as behind a service mesh.
tlsSecret: conceptserve-tls

# A secret whose entry `url` is that of a PostgreSQL database. Empty: no case store.
casesSecret: ""

# The JSON API and the review desk.
http:
  enabled: false
  port: 8080

# Each replica gets a disk for its own audit log, which outlives it.
audit:
  enabled: true
  size: 10Gi
  storageClass: ""

# Any other setting of the server by its name, such as `shadow_share: 0.1`.
settings: {}

# Used unless `autoscaling` is enabled.
replicas: 3

# Needs prometheus-adapter, with the rule in deploy/kubernetes/prometheus-adapter-values.yaml.
autoscaling:
  enabled: false
  minReplicas: 3
  maxReplicas: 10
  queueSeconds: 100m

# Gives each replica one NVIDIA GPU. Decoding stays on the CPU, so give it about 8 cores too.
gpu: false

resources:
  requests: {cpu: "2", memory: 2Gi}
  limits: {cpu: "2", memory: 4Gi}

nodeSelector: {}
tolerations: []
