image:
  repository: callgate # No image is published: build it, push it to your registry and name it here.
  tag: "" # The default is the chart's appVersion. To pin a digest, write TAG@sha256:DIGEST.
  pullPolicy: IfNotPresent
imagePullSecrets: []

replicas: 3

# A Secret that you create. Each of its keys becomes a variable, which `config` can use as ${NAME}.
# It needs ADMIN_TOKEN, and STORE_URL unless you change `store`.
secret: callgate

# The Valkey or Redis server through which replicas share limits and approvals. One replica may use `memory`.
store: ${STORE_URL}

# Callgate's config file, less the keys that the chart sets: listen, tls, policy, reload, store, limits.drain,
# admin.listen, admin.tls and admin.token. example-values.yaml shows `agents`, `services`, an MCP upstream and `evaluation`.
config: {}

# The policy's text. Give a file with --set-file policy=policy.yaml. This default allows no call.
policy: |
  version: 1
  default: deny
# More files to put beside the policy, by name, such as those that it includes and the policies of `config.agents`.
files: {}

# How long open streams may continue after SIGTERM.
drainSeconds: 120

# For each listener, `secret` names a Secret with tls.crt and tls.key, which turns HTTPS on.
# `clientCaSecret` names one with ca.crt, which enables mTLS: clients need a certificate from that CA.
tls:
  proxy: {secret: "", clientCaSecret: ""}
  admin: {secret: "", clientCaSecret: ""}

networkPolicy:
  enabled: true
  # Peers, as in a NetworkPolicy's `from`. An empty list denies all ingress.
  apps:
    - podSelector: {} # every pod of the release's namespace
  admin: [] # Prometheus, and any ingress for the console. `kubectl port-forward` needs no entry.
  # Rules, as in a NetworkPolicy's `egress`. With any, Callgate reaches only these and DNS.
  egress: []

disruptionBudget:
  enabled: true
  maxUnavailable: 1

# This needs the Prometheus Operator.
serviceMonitor:
  enabled: false
  interval: 30s
  labels: {}
  tlsConfig: {} # How Prometheus verifies `tls.admin`, as in a ServiceMonitor's endpoint.

resources:
  requests: {cpu: 500m, memory: 512Mi} # A replica uses about one core at most, so scale out and not up.
  limits: {memory: 2Gi} # Keep this well above limits.total_held_bytes.

serviceAccount:
  annotations: {} # for a cloud's workload identity

# These go into the pod as they are.
env: [] # such as OTEL_EXPORTER_OTLP_ENDPOINT or HTTPS_PROXY
volumes: [] # such as a Secret with the audit log's signing key
volumeMounts: []
podLabels: {}
podAnnotations: {}
nodeSelector: {}
tolerations: []
affinity: {}
