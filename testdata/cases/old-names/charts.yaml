context: {{ "east" }}
helmfiles: [absent.yaml]
helmDefaults: {tillerless: true}
templates:
  usual: {tlsKey: key.pem}
charts:
  - name: web
    chart: ./charts/echo
    values:
      - tls: yes
      - probe.yaml.gotmpl
    tillerNamespace: helm
