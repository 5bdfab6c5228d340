replicas: 2
versions:
  gateway: 3.2.0
  web: 1.8.0
