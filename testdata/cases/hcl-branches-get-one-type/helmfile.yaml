values: [data.hcl]
releases:
  - name: web
    chart: ./charts/echo
    values:
      - probe.yaml.gotmpl
