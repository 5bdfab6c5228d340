releases:
  - name: web
    chart: ./charts/echo
    values:
      - zone: release
    strategicMergePatches: [patch.yaml.gotmpl]
