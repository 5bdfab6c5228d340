releases:
- name: api
  chart: ./charts/echo
  installed: "{{ .Values.api }}"
