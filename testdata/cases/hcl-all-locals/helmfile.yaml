environments:
  default: {values: [values.hcl]}
---
releases:
- {name: api, chart: ./charts/echo, values: [values.yaml.gotmpl]}
