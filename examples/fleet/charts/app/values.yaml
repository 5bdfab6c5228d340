image: ""
region: ""
replicas: 1
