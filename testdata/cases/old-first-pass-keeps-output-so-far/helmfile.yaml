values: [{db: {size: 2}}]
releases:
  - name: web
    chart: ./charts/echo
    values:
      - size: {{ .Values.db.size }}
        late: {{ .Values | get "late" "unseen" }}
environments:
  default:
    values: [{late: seen}]
