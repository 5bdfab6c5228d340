# A plan on each pull request, waves on each merge, and a drift check each night.
#
# It needs the variable DEPLOY_IMAGE, an image with orch, helm, kubectl and gh, and the secret KUBECONFIG_DATA.
# A pull request's hooks and templates run with that secret, and one from a fork gets neither it nor a plan.
# Required reviewers on the environment `world` hold the second wave until a person agrees.
name: deploy

on:
  pull_request:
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
  KUBECONFIG_DATA: ${{ secrets.KUBECONFIG_DATA }}

jobs:
  plan:
    if: github.event_name != 'schedule' && !github.event.pull_request.head.repo.fork
    runs-on: ubuntu-latest
    container: ${{ vars.DEPLOY_IMAGE }}
    permissions:
      contents: read
      pull-requests: write
    steps:
      - uses: actions/checkout@v5
      - run: umask 077 && printenv KUBECONFIG_DATA > "$KUBECONFIG"
      - run: orch rollout --dry-run --out plan.json --report plan.md
      - if: ${{ !cancelled() && github.event_name == 'pull_request' }}
        run: gh pr comment "$PULL_REQUEST" --body-file plan.md --edit-last --create-if-none
        env:
          GH_TOKEN: ${{ github.token }}
          PULL_REQUEST: ${{ github.event.pull_request.html_url }}
      - uses: actions/upload-artifact@v4
        with: {name: plan, path: plan.json}

  canary:
    if: github.event_name == 'push'
    needs: plan
    runs-on: ubuntu-latest
    container: ${{ vars.DEPLOY_IMAGE }}
    environment: canary
    steps:
      - uses: actions/checkout@v5
      - uses: actions/download-artifact@v5
        with: {name: plan}
      - run: umask 077 && printenv KUBECONFIG_DATA > "$KUBECONFIG"
      - run: orch rollout --plan plan.json --wave canary

  world:
    needs: canary
    runs-on: ubuntu-latest
    container: ${{ vars.DEPLOY_IMAGE }}
    environment: world
    steps:
      - uses: actions/checkout@v5
      - uses: actions/download-artifact@v5
        with: {name: plan}
      - run: umask 077 && printenv KUBECONFIG_DATA > "$KUBECONFIG"
      - run: orch rollout --plan plan.json --wave world

  drift:
    if: github.event_name == 'schedule'
    runs-on: ubuntu-latest
    container: ${{ vars.DEPLOY_IMAGE }}
    strategy:
      fail-fast: false
      matrix:
        environment: [canary, eu-1, us-1]
    steps:
      - uses: actions/checkout@v5
      - run: umask 077 && printenv KUBECONFIG_DATA > "$KUBECONFIG"
      - run: orch --environment ${{ matrix.environment }} diff --drift --detailed-exitcode
