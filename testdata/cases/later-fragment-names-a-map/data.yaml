db: {port: 1}
