region: europe
