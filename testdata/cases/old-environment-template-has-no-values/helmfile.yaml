environments:
  default:
    values: [{a: 1}]
---
environments:
  default:
    values: [site.yaml.gotmpl]
---
releases:
  - name: web
    chart: ./charts/echo
    values:
      - seen: {{ .Values.seen }}
