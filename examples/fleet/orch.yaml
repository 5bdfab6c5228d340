project: fleet
rollout:
  onFailure: rollback
  waves:
    - name: canary
      environments: [canary]
      bake: 5m
      gate: [./smoke-test.sh]
    - name: world
      environments: ["eu-*", "us-*"]
      maxParallel: 2
