helmDefaults: {tillerless: true}
