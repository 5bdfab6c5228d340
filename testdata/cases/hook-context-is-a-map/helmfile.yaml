hooks:
  - events: [prepare]
    command: sh
    args: [-c, 'echo "$0" >> hooks.log', '{{ kindOf . }} {{ keys . | sortAlpha }} {{ hasKey . "Release" }} {{ .Event.Error }} {{ kindOf .Event }}']
releases:
  - name: web
    chart: ./charts/echo
    values:
      - {}
    hooks:
      - events: [prepare]
        command: sh
        args: [-c, 'echo "$0" >> hooks.log', '{{ keys . | sortAlpha }} {{ kindOf .Release }} {{ typeOf .Release }} {{ index . "HelmfileCommand" }}']
