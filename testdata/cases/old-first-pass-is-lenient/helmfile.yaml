bases: [base.yaml]
---
releases:
  - name: web
    chart: ./charts/echo
    values:
      - debug: {{ .Values.debug }}
