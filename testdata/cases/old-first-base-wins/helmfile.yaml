bases: [a.yaml, b.yaml]
commonLabels: {from: own, extra: own}
releases:
  - name: web
    chart: ./charts/echo
    values:
      - probe.yaml.gotmpl
