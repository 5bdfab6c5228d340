releases:
{{ range list 1 }}
  - name: a
{{ end }}
