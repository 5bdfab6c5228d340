helmDefaults: {wait: true}
