releases:
  - name: web
    chart: ./charts/echo
    values:
      - out: "<{{ exec "false" (list) }}>"
