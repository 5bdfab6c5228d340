releases:
  - name: b
    chart: ../charts/echo
    values:
      - number: {{ add 1 1 }}
