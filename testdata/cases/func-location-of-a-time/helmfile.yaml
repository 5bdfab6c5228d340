releases:
  - name: web
    chart: ./charts/echo
    values:
      - probe.yaml.gotmpl
