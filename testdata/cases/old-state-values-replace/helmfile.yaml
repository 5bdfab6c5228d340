values: [{gone: 1, ports: [1, 2, 3]}]
environments:
  default: {kubeContext: early}
---
environments:
  default:
    kubeContext: late
    values: [{gone: null}]
---
releases:
  - name: web
    chart: ./charts/echo
    values:
      - gone: {{ kindOf .Values.gone }}
        ports: {{ toJson .Values.ports | quote }}
        context: {{ .Environment.KubeContext }}
