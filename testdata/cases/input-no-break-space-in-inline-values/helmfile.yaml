releases:
  - name: web
    chart: ./charts/echo
    values:
      - region: north
