domain: example.com
replicas: 3
storage: 200Gi
