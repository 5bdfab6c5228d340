releases:
  - name: web
    chart: ./charts/echo
    values:
      - db: ref+file://data.yaml#/db
