templates:
  small: {values: [{size: small}]}
releases:
- name: api
  chart: ./charts/echo
  inherit: [{template: small}, {template: ""}]
