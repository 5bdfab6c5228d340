environments:
  default:
    values:
    - domain: example.com
    - host.yaml.gotmpl
---
releases:
- {name: api, chart: ./charts/echo}
