apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Release.Name }}
data: {{- toYaml .Values.settings | nindent 2 }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ .Release.Name }}
spec:
  replicas: {{ .Values.replicas }}
  selector:
    matchLabels: {app: {{ .Release.Name }}}
  template:
    metadata:
      labels: {app: {{ .Release.Name }}}
      annotations:
        checksum/settings: {{ toYaml .Values.settings | sha256sum | trunc 12 | quote }}
    spec:
      containers:
        - name: main
          image: {{ required "image is required" .Values.image }}
          envFrom:
            - configMapRef: {name: {{ .Release.Name }}}
