image: ""
port: 0
storage: 1Gi
