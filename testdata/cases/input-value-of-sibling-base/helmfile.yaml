bases: [environments.yaml, defaults.yaml.gotmpl]
releases:
- {name: api, chart: ./charts/echo}
