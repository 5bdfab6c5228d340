environments:
  prod: {values: [{image: {tag: v1}}]}
---
releases:
- {name: team, chart: ./charts/echo}
