apiVersion: 1
providers:
  - name: stream-nb
    options: { path: /etc/grafana/provisioning/dashboards }
