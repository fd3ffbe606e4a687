# Runs the console as a second release of the radar-gateway chart, named sluicegate-console, so
# that it has the gateway's settings and Kafka login. Give it last: see docs/guides/deploy.md.
fullnameOverride: sluicegate-console

# The console keeps its sessions and its copy of the activity in one process.
replicaCount: 1
hpa:
  enabled: false

# It is reached by `kubectl port-forward` unless you add console/ingress-values.yml.
ingress:
  enabled: false

service:
  port: 8091

# Helm does not merge lists, so this repeats the entry of helm-values.yml.
extraEnvVars:
  - name: GATEWAY_SETTINGS
    valueFrom: {configMapKeyRef: {name: sluicegate-settings, key: settings.yml}}
  - {name: SLUICEGATE_COMMAND, value: console}
  - {name: CONSOLE_ADDRESS, value: "0.0.0.0:8091"}
  # The copy of a large study's activity does not fit in /dev/shm.
  - {name: TMPDIR, value: /var/tmp}

customStartupProbe: &probe
  httpGet:
    path: /health
    port: http
  timeoutSeconds: 5
  failureThreshold: 12
customReadinessProbe: *probe
customLivenessProbe: *probe
