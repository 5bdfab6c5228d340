values:
  - word: "a{{ readFile "word.txt" }}{{ exec "echo" (list "-n" "c") }}"
releases:
  - name: web
    chart: ./charts/echo
    values:
      - first: {{ .Values.word }}
      - final.yaml.gotmpl
