# Waves on each merge, and a drift check each night. No pull request starts this workflow.
#
# Replace OWNER as in review.yaml. It needs the secret KUBECONFIG_DATA in the environments `fleet`, `canary` and
# `world`. Let only the default branch use those, so that no pull request can read the secret.
# Required reviewers on `world` hold the second wave until a person agrees.
name: deploy

on:
  push:
    branches: [main]
  schedule:
    - cron: "17 3 * * *"

permissions:
  contents: read

# Merges queue up, and never cancel a rollout.
concurrency: ${{ github.event_name }}-${{ github.ref }}

env:
  KUBECONFIG: /tmp/kubeconfig

jobs:
  plan:
    if: github.event_name == 'push'
    runs-on: ubuntu-latest
    environment: fleet
    steps:
      - uses: actions/checkout@v5
      - uses: OWNER/orch@v0.2.0
      - run: umask 077 && printenv KUBECONFIG_DATA > "$KUBECONFIG"
        env:
          KUBECONFIG_DATA: ${{ secrets.KUBECONFIG_DATA }}
      - run: orch rollout --dry-run --out plan.json --report plan.md
      - uses: actions/upload-artifact@v4
        with: {name: plan, path: plan.json}

  canary:
    needs: plan
    runs-on: ubuntu-latest
    environment: canary
    steps:
      - uses: actions/checkout@v5
      - uses: OWNER/orch@v0.2.0
      - uses: actions/download-artifact@v5
        with: {name: plan}
      - run: umask 077 && printenv KUBECONFIG_DATA > "$KUBECONFIG"
        env:
          KUBECONFIG_DATA: ${{ secrets.KUBECONFIG_DATA }}
      - run: orch rollout --plan plan.json --wave canary

  world:
    needs: canary
    runs-on: ubuntu-latest
    environment: world
    steps:
      - uses: actions/checkout@v5
      - uses: OWNER/orch@v0.2.0
      - uses: actions/download-artifact@v5
        with: {name: plan}
      - run: umask 077 && printenv KUBECONFIG_DATA > "$KUBECONFIG"
        env:
          KUBECONFIG_DATA: ${{ secrets.KUBECONFIG_DATA }}
      - run: orch rollout --plan plan.json --wave world

  drift:
    if: github.event_name == 'schedule'
    runs-on: ubuntu-latest
    environment: fleet
    steps:
      - uses: actions/checkout@v5
      - uses: OWNER/orch@v0.2.0
      - run: umask 077 && printenv KUBECONFIG_DATA > "$KUBECONFIG"
        env:
          KUBECONFIG_DATA: ${{ secrets.KUBECONFIG_DATA }}
      - run: orch -e '*' diff --drift --detailed-exitcode
