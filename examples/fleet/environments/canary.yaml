region: europe
replicas: 1
