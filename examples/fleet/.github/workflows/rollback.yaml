# Undoes a run in one environment, when a person starts it. It needs what the deploy workflow needs.
name: rollback

on:
  workflow_dispatch:
    inputs:
      environment: {type: choice, options: [canary, eu-1, us-1], required: true}
      run: {description: An id from `orch history`. Empty means the newest run}

permissions:
  contents: read

# The queue of the merges.
concurrency: push-refs/heads/main

jobs:
  rollback:
    runs-on: ubuntu-latest
    container: ${{ vars.DEPLOY_IMAGE }}
    env:
      KUBECONFIG: /tmp/kubeconfig
      KUBECONFIG_DATA: ${{ secrets.KUBECONFIG_DATA }}
      ENVIRONMENT: ${{ inputs.environment }}
      RUN: ${{ inputs.run }}
    steps:
      - uses: actions/checkout@v5
      - run: umask 077 && printenv KUBECONFIG_DATA > "$KUBECONFIG"
      - run: orch --environment "$ENVIRONMENT" rollback ${RUN:+--run "$RUN"}
