releases:
  - name: a
    chart: ../charts/echo
    values:
      - word: ref+file://word.txt
