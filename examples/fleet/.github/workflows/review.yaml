# Checks each pull request, and works out what it changes. It has no secret and may write nothing, so it is safe for
# forks, whose hooks and templates run here. comment.yaml posts the result.
#
# Replace OWNER with the owner of orch's repository, whose action installs the binary. The runner brings helm, git and
# kubectl.
name: review

on: pull_request

permissions:
  contents: read

concurrency:
  group: review-${{ github.event.pull_request.number }}
  cancel-in-progress: true

jobs:
  review:
    runs-on: ubuntu-latest
    env:
      BASE: origin/${{ github.base_ref }}
    steps:
      - uses: actions/checkout@v5
        with: {fetch-depth: 0, persist-credentials: false}
      - uses: OWNER/orch@v0.2.0
      - run: orch check
      - if: ${{ !cancelled() }}
        run: orch -e '*' diff --against "$BASE" --fail-on blocker --report review.md
      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v4
        with: {name: review, path: review.md}
