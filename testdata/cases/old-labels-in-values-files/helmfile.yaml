releases:
  - name: web
    chart: ./charts/echo
    labels: {tier: front, chart: own}
    values: [probe.yaml.gotmpl]
