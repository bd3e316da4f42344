apiVersion: 1
providers:
  - name: dunnage
    type: file
    options: {path: /etc/dunnage/dashboards}
