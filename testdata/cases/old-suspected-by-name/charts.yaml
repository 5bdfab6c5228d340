releases: []
