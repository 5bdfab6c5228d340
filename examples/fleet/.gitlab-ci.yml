# A check and a comment on each merge request, waves on each merge, and a drift check from a nightly schedule.
#
# Push the image of orch's release to your registry, and name it in the variable DEPLOY_IMAGE. KUBECONFIG must be a
# protected file variable, which no merge request gets.
default:
  image: $DEPLOY_IMAGE

# It needs no secret, so it also runs in a fork. The merge request links to review.md and shows the test report.
# A job's own token may not comment. For a comment too, set COMMENT_TOKEN to a project token with the role Reporter,
# which every branch of the project can then read.
review:
  rules:
    - if: $CI_PIPELINE_SOURCE == "merge_request_event"
  interruptible: true
  variables: {GIT_DEPTH: 0}
  script:
    - orch check || failed=1
    - orch -e '*' diff --against "$CI_MERGE_REQUEST_DIFF_BASE_SHA" --fail-on blocker --report review.md --report review.xml
    - test -z "$failed"
  after_script:
    - >-
      test -z "$COMMENT_TOKEN" || curl --fail --silent --show-error --header "PRIVATE-TOKEN: $COMMENT_TOKEN"
      --data-urlencode body@review.md
      "$CI_API_V4_URL/projects/$CI_MERGE_REQUEST_PROJECT_ID/merge_requests/$CI_MERGE_REQUEST_IID/notes"
  artifacts:
    when: always
    expose_as: review
    paths: [review.md]
    reports: {junit: review.xml}

# A resource group is held for one job at a time, so the plan and its waves are one job. Otherwise a second merge could
# plan before the first has deployed, and its plan would be stale.
#
# Turn on "Prevent outdated deployment jobs", or set the group's process mode to `oldest_first`, so that an older
# merge never deploys after a newer one.
deploy:
  rules:
    - if: $CI_PIPELINE_SOURCE == "push" && $CI_COMMIT_BRANCH == $CI_DEFAULT_BRANCH
  resource_group: fleet
  environment: fleet
  script:
    - orch rollout --dry-run --out plan.json --report plan.md
    - orch rollout --plan plan.json --wave canary --report canary.xml
    - orch rollout --plan plan.json --wave world --report world.xml
  artifacts:
    when: always
    paths: [plan.md, plan.json]
    reports: {junit: [canary.xml, world.xml]}

drift:
  rules:
    - if: $CI_PIPELINE_SOURCE == "schedule"
  script:
    - orch -e '*' diff --drift --detailed-exitcode

# Run a pipeline on the default branch with ROLLBACK set to names or patterns, such as eu-*,us-1. It undoes their newest
# run, or the one whose id from `orch history` is in RUN. It is in no resource group and is no deployment job, so a
# deployment can neither hold it up nor outdate it. orch's own Leases keep two runs from changing one release at once.
rollback:
  rules:
    - if: $CI_PIPELINE_SOURCE == "web" && $ROLLBACK && $CI_COMMIT_BRANCH == $CI_DEFAULT_BRANCH
  interruptible: false
  script:
    - orch --environment "$ROLLBACK" rollback ${RUN:+--run "$RUN"}
