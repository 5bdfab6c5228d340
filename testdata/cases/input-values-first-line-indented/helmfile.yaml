values: [state.yaml]
releases:
  - name: web
    chart: ./charts/echo
    values:
      - values.yaml
      - probe.yaml.gotmpl
