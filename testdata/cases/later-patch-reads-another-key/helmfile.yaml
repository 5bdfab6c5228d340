values: [{site: {zone: state, size: 1}}]
releases:
  - name: web
    chart: ./charts/echo
    values:
      - site: {size: 2}
    strategicMergePatches: [patch.yaml.gotmpl]
