environments: {default: {values: [{patience: 60}]}}
