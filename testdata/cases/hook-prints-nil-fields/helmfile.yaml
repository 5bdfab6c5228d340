hooks:
- events: [cleanup]
  command: sh
  args: [-c, 'echo "{{ .Event.Error }} {{ if $.Event.Error }}failed{{ else }}{{ $.Event.Error }}{{ end }}" >> hooks.log']
releases:
- name: api
  chart: ./charts/echo
  hooks:
  - events: [prepare]
    command: sh
    args: [-c, 'echo "{{ .Release.Wait }} {{ index .Values "absent" }}" >> hooks.log']
