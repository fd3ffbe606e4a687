# The console's release. Copy this file into the helmfile.d of RADAR-Kubernetes.
bases:
  - ../environments.yaml

---

releases:
  - name: sluicegate-console
    chart: radar/radar-gateway
    version: {{ .Values.radar_gateway._chart_version }}
    installed: {{ .Values.radar_gateway._install }}
    values:
      - {{ .Values.radar_gateway | toJson }}
      - ../etc/sluicegate/helm-console.yml
