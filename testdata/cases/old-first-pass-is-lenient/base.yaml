{{ if not .Values.local }}
unknown: 1
helmDefaults: {wait: true, wait: false, unheard: of}
{{ end }}
environments:
  default:
    values:
      - {local: true, debug: false}
{{ if .Values.local }}
      - debug: true
{{ end }}
