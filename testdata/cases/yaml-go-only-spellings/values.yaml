file: "it\'s"
groups: [system:, b]
