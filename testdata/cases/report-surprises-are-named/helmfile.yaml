environments:
  prod: {values: [{cache: {enabled: "true"}}]}
---
commonLabels: {team: shop}
helmfiles: [plain.yaml, team.yaml]
releases:
- name: api
  chart: ./charts/echo
  labels: {team: web}
  values:
  - stage: "{{ .Environment.Name }}"
  - values.yaml.gotmpl
  set: [{name: pattern, value: '\d+'}]
- {name: cache, chart: ./charts/echo, condition: cache.enabled}
