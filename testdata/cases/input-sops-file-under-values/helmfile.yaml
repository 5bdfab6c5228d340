releases:
  - {name: web, chart: ./charts/echo, values: [keys.yaml]}
