missingFileHandler: warn
helmfiles: [ghost.yaml]
releases:
- {name: api, chart: ./charts/echo}
