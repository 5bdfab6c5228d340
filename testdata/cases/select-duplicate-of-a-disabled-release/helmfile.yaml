values: [{old: {enabled: false}}]
releases:
  - {name: web, chart: ./charts/echo, condition: old.enabled}
  - {name: web, chart: ./charts/echo}
