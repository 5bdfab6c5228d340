releases:
- name: app
  chart: ./charts/echo
  values: [values.yaml]
