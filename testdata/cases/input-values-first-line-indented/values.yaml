  pool:
    size: 3
lost: 1
