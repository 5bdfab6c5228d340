templates:
  usual: &usual {chart: ./charts/echo, namespace: a}
releases:
  - <<: *usual
    name: web
    namespace: b
