bases: [base.yaml]
values: [{size: 1}]
releases:
  - name: web
    chart: ./charts/echo
    values:
      - size: {{ .Values.size }}
