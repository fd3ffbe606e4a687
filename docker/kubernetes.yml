# What helm-values.yml needs and the radar-gateway chart has no template for. Apply it first, in
# the gateway's namespace. The names are those of a standard RADAR-base installation.
apiVersion: v1
kind: ConfigMap
metadata:
  name: sluicegate-settings
data:
  # Any sections of gateway.yml, which are added to the chart's. Pods read them when they start.
  settings.yml: |
    # auth:
    #   rules:
    #     - {when: {authorities: ROLE_PARTICIPANT}, topics: ["android_*", "questionnaire_*"]}
    # topics:
    #   "legacy_*": {unknownMembers: drop}
---
apiVersion: kafka.strimzi.io/v1beta2
kind: KafkaUser
metadata:
  name: sluicegate
  labels:
    strimzi.io/cluster: radar-kafka
spec:
  authentication:
    type: scram-sha-512
  authorization:
    type: simple
    acls:
      # The account cannot read the participants' data. Write implies Describe.
      - resource: {type: topic, name: "*", patternType: literal}
        operations: [Write, DescribeConfigs]
      # The topics that gateways share.
      - resource: {type: topic, name: _sluicegate_, patternType: prefix}
        operations: [Create, Read]
      # The quarantine of versions 0.1 and 0.2. Remove this entry if you have no such topic.
      - resource: {type: topic, name: sluicegate_quarantine, patternType: literal}
        operations: [Read]
      # The schema registry keeps its own data here.
      - resource: {type: topic, name: registry-schemas, patternType: literal}
        operations: [All]
        type: deny
      # No group is joined. The Kafka client asks about this one, and brokers log each refusal.
      - resource: {type: group, name: sluicegate-reader, patternType: literal}
        operations: [Describe]
---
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
