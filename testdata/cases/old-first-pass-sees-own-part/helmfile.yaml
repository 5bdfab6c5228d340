releases:
  - name: web
    chart: ./charts/echo
    values:
      - {zone: "{{ .Values.zone }}", tier: "{{ .Values.tier }}", own: "{{ .Environment.Values.zone }}"}
values: [{tier: low}]
environments:
  default:
    values: [{zone: east}]
