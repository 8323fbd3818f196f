global:
  scrape_interval: 5s
  evaluation_interval: 5s

rule_files: [rules.yml]

scrape_configs:
  - job_name: stream-nb
    # Compose resolves the service name to one A record per replica.
    dns_sd_configs:
      - { names: [worker], type: A, port: 9464, refresh_interval: 5s }
  - job_name: stream-nb-serve
    static_configs: [{ targets: ["serve:8060"] }]
