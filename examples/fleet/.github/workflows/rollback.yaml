# Undoes a run, when a person starts it. It needs what the deploy workflow needs.
#
# It is in no concurrency group and behind no reviewer, so a deployment can neither hold it up nor cancel it. orch's
# own Leases keep two runs from changing one release at once.
name: rollback

on:
  workflow_dispatch:
    inputs:
      environment: {description: "Names or patterns, such as eu-*,us-1", required: true}
      run: {description: An id from `orch history`. Empty means the newest run}

permissions:
  contents: read

jobs:
  rollback:
    runs-on: ubuntu-latest
    environment: fleet
    env:
      KUBECONFIG: /tmp/kubeconfig
      KUBECONFIG_DATA: ${{ secrets.KUBECONFIG_DATA }}
      ENVIRONMENT: ${{ inputs.environment }}
      RUN: ${{ inputs.run }}
    steps:
      - uses: actions/checkout@v5
      - uses: OWNER/orch@v0.2.0
      - run: umask 077 && printenv KUBECONFIG_DATA > "$KUBECONFIG"
      - run: orch --environment "$ENVIRONMENT" rollback ${RUN:+--run "$RUN"}
