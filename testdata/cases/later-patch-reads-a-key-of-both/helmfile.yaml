values: [{site: {zone: state}}]
releases:
  - name: web
    chart: ./charts/echo
    values:
      - site: {zone: release}
    strategicMergePatches: [patch.yaml.gotmpl]
