environments:
  default: {values: [{name: api}]}
releases:
- name: {{ .Values.name }}
  chart: ./charts/echo
