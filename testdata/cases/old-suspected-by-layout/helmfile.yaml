environments: {default: {}}
releases: []
