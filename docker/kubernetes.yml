# What helm-values.yml needs and the radar-gateway chart has no template for. Apply it first, in
# the gateway's namespace. The names are those of a standard RADAR-base installation.
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: sluicegate
spec:
  selector:
    matchExpressions:
      - {key: app.kubernetes.io/name, operator: In, values: [radar-gateway]}
      - {key: app.kubernetes.io/instance, operator: NotIn, values: [sluicegate-console]}
  podMetricsEndpoints:
    # The chart declares no other port, so this one finds the pods and is then replaced.
    - port: http
      interval: 15s
      relabelings:
        - {action: replace, sourceLabels: [__address__], regex: '(.+):\d+', replacement: "$1:9100", targetLabel: __address__}
        # The alerts and the dashboard look for this job.
        - {action: replace, replacement: sluicegate, targetLabel: job}
