region: america
replicas: 3
