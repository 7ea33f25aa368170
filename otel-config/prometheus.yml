# Scrapes Thinkmeter and alerts on the service's own health. Alerts on model calls are Thinkmeter's own rules.
global:
  scrape_interval: 30s
  evaluation_interval: 30s

rule_files:
  - prometheus-rules.yml

scrape_configs:
  - job_name: thinkmeter
    # Once the service has tokens, give Prometheus one with the read role:
    # authorization:
    #   credentials_file: /etc/prometheus/thinkmeter-token
    static_configs:
      - targets: ["127.0.0.1:4318"]

alerting:
  alertmanagers:
    - static_configs:
        - targets: ["127.0.0.1:9093"]
