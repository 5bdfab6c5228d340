values: [{size: 1}]
releases:
  - name: web
    chart: ./charts/echo
    values:
      - probe.yaml.gotmpl
    valuesTemplate:
      - first: '{{ $_ := set .Values "size" 2 }}done'
