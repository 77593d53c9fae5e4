# Callgate as a native sidecar (Kubernetes 1.29 or later): it starts before the app and stops after it.
# It listens on the pod's loopback, and only its container gets the provider key.
#
#   kubectl create secret generic callgate-provider --from-file=openai-api-key=./openai.key
#   kubectl apply -f sidecar.yaml
apiVersion: v1
kind: ConfigMap
metadata:
  name: app-callgate
data:
  config.yaml: |
    listen: 127.0.0.1:8484
    limits: {total_held_bytes: 256MiB} # a quarter of the memory limit below
    policy: policy.yaml
    reload: watch # the app cannot write this volume
    # A pod keeps no files, so a `limit` of an hour or more needs `store`: a Valkey or Redis URL, or `memory`.
    upstreams:
      openai:
        url: https://api.openai.com/v1
        api_key: ${OPENAI_API_KEY}
  policy.yaml: |
    version: 1
    default: deny
    rules:
      - allow: get_weather
    tests:
      - {call: get_weather, expect: allow}
      - {call: delete_file, expect: deny}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: app
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: app}
  template:
    metadata:
      labels: {app.kubernetes.io/name: app}
    spec:
      automountServiceAccountToken: false # with a token, the app might read the Secret
      shareProcessNamespace: false # with a shared one, it might read the sidecar's environment
      terminationGracePeriodSeconds: 60 # the app's own shutdown, and then limits.drain
      securityContext:
        seccompProfile: {type: RuntimeDefault}
      initContainers:
        - name: callgate
          image: callgate:0.3.0 # build it, push it to your registry and name it here
          restartPolicy: Always
          env:
            - {name: CALLGATE_CONFIG, value: /etc/callgate/config.yaml}
            - name: OPENAI_API_KEY
              valueFrom:
                secretKeyRef: {name: callgate-provider, key: openai-api-key}
          volumeMounts:
            - {name: callgate, mountPath: /etc/callgate, readOnly: true}
          # The kubelet's HTTP probes go to the pod's address, and cannot reach loopback.
          startupProbe:
            exec:
              command: [python, /opt/callgate/probe.py, "http://127.0.0.1:8484/readyz"]
            periodSeconds: 1
            timeoutSeconds: 5
            failureThreshold: 60
          readinessProbe:
            exec:
              command: [python, /opt/callgate/probe.py, "http://127.0.0.1:8484/readyz"]
            timeoutSeconds: 5
          livenessProbe:
            exec:
              command: [python, /opt/callgate/probe.py, "http://127.0.0.1:8484/healthz"]
            periodSeconds: 30
            timeoutSeconds: 5
          resources:
            requests: {cpu: 100m, memory: 128Mi}
            limits: {memory: 1Gi}
          securityContext:
            runAsNonRoot: true
            runAsUser: 10001
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
      containers:
        - name: app
          image: your-app:1.0
          env:
            - {name: OPENAI_BASE_URL, value: "http://127.0.0.1:8484/v1"}
            - {name: OPENAI_API_KEY, value: held-by-callgate} # SDKs require a value
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
      volumes:
        - name: callgate
          configMap: {name: app-callgate}
