# Runs Sluicegate under RADAR-base's radar-gateway chart (1.8.2). Apply kubernetes.yml first, give
# this file before your own values, and name the image that you pushed: see docs/guides/deploy.md.
# Helm does not merge lists. If your values set extraEnvVars, copy the entry below there.

# Rules, providers and topics, for which the chart's gateway.yml has no place. The ConfigMap is in
# kubernetes.yml.
extraEnvVars:
  - name: GATEWAY_SETTINGS
    valueFrom: {configMapKeyRef: {name: sluicegate-settings, key: settings.yml}}

# Strimzi makes this secret for the KafkaUser in kubernetes.yml.
secret:
  admin: {jaas: {name: sluicegate, key: sasl.jaas.config}}
  producer: {jaas: {name: sluicegate, key: sasl.jaas.config}}

ingress:
  annotations:
    # One token always goes to one gateway, since only the gateway that saw a post fail can match
    # the resend to it.
    nginx.ingress.kubernetes.io/upstream-hash-by: $http_authorization$cookie_authorizationBearer
    # A slow phone then occupies the ingress, and is not cut off when a gateway is replaced.
    nginx.ingress.kubernetes.io/proxy-request-buffering: "on"

# The chart's monitor reads a JMX exporter, and there is no JVM. kubernetes.yml has ours.
serviceMonitor:
  enabled: false

serverProperties:
  metricsAddress: 0.0.0.0:9100

# The chart gives this to the JMX exporter alone. RADAR-Kubernetes' helmfile turns that exporter
# back on, and its image names no user, so under the pod's rule below it could not start.
securityContext:
  runAsNonRoot: false

podSecurityContext:
  runAsNonRoot: true
  seccompProfile:
    type: RuntimeDefault

# The CPU limit sizes the web workers and the producers. Without one, the whole node would.
resources:
  requests:
    cpu: 500m
    memory: 400Mi
  limits:
    cpu: 2

# The chart's own probe restarts every gateway when Kafka is down, which helps nobody.
customLivenessProbe:
  httpGet:
    path: /kafka/health/live
    port: http
  periodSeconds: 30
  timeoutSeconds: 5
