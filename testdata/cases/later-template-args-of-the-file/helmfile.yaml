helmDefaults:
  templateArgs: [--set=from=file]
releases:
  - {name: plain, chart: ./charts/echo}
  - {name: made, chart: ./charts/echo, forceNamespace: shop}
