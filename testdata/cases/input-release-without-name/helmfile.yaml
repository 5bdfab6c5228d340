releases:
- chart: ./charts/echo
