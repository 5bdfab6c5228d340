image: ""
replicas: 1
port: 8080
host: ""
# Environment variables.
settings: {}
