# The settings of the Prometheus in compose.yml.
global:
  scrape_interval: 15s

rule_files: [alerts.yml]

scrape_configs:
  - job_name: sluicegate
    static_configs:
      - targets: ["gateway:9100"]
