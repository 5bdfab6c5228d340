releases:
- {name: plain, chart: ./charts/echo}
