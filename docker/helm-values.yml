# Runs Sluicegate under RADAR-base's radar-gateway chart (1.8.2). Give it after your own values,
# and name the image that you pushed: see docs/deployment.md.

# The chart's monitor reads a JMX exporter beside the gateway, and there is no JVM.
serviceMonitor:
  enabled: false

serverProperties:
  metricsAddress: 0.0.0.0:9100

# The chart applies its securityContext to the exporter only.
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
