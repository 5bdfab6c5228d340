environments:
  default:
    values: [{tag: old}]
releases:
  - name: web
    chart: ./charts/echo
    values:
      - inline: {{ .Values.tag }}
      - file.yaml.gotmpl
