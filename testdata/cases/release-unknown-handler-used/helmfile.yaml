releases:
- {name: api, chart: ./charts/echo, missingFileHandler: warn, values: [ghost.yaml]}
