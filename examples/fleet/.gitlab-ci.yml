# A plan on each merge request, waves on each merge, and a drift check from a nightly schedule.
#
# It needs the variable DEPLOY_IMAGE, an image with orch, helm and kubectl, and KUBECONFIG as a file variable.
# A merge request's hooks and templates run with it, so its plan fails if the variable is protected.
default:
  image: $DEPLOY_IMAGE

plan:
  rules:
    - if: $CI_PIPELINE_SOURCE == "merge_request_event"
  script:
    - orch rollout --dry-run --report plan.md
  artifacts:
    when: always
    expose_as: plan
    paths: [plan.md]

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
  parallel:
    matrix:
      - ENVIRONMENT: [canary, eu-1, us-1]
  script:
    - orch --environment "$ENVIRONMENT" diff --drift --detailed-exitcode

# It undoes the newest run in one environment. Set RUN to an id from `orch history` to choose another.
rollback:
  rules:
    - if: $CI_PIPELINE_SOURCE == "push" && $CI_COMMIT_BRANCH == $CI_DEFAULT_BRANCH
      when: manual
      allow_failure: true
  resource_group: fleet
  parallel:
    matrix:
      - ENVIRONMENT: [canary, eu-1, us-1]
  script:
    - orch --environment "$ENVIRONMENT" rollback ${RUN:+--run "$RUN"}
