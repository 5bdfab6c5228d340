domain: staging.example.com
replicas: 1
storage: 1Gi
versions:
  api: 2.4.0
  storefront: 5.1.2
  worker: 2.4.1
  postgres: "17.2"
  rabbitmq: "4.0"
