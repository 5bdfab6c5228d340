# A plan on each merge request, waves on each merge, and a drift check from a nightly schedule.
#
# It needs the variable DEPLOY_IMAGE, an image with orch, helm and kubectl, and KUBECONFIG as a file variable.
# A merge request's hooks and templates run with it, so its plan fails if the variable is protected.
stages: [plan, canary, world]

default:
  image: $DEPLOY_IMAGE

.on-merge: &on-merge
  if: $CI_PIPELINE_SOURCE == "push" && $CI_COMMIT_BRANCH == $CI_DEFAULT_BRANCH

.wave:
  rules: [*on-merge]
  resource_group: fleet
  environment: $CI_JOB_NAME
  script:
    - orch rollout --plan plan.json --wave "$CI_JOB_NAME" --report report.xml
  artifacts:
    when: always
    reports: {junit: report.xml}

plan:
  stage: plan
  rules:
    - if: $CI_PIPELINE_SOURCE == "merge_request_event"
    - *on-merge
  script:
    - orch rollout --dry-run --out plan.json --report plan.md
  artifacts:
    when: always
    expose_as: plan
    paths: [plan.md, plan.json]

canary:
  extends: .wave
  stage: canary

world:
  extends: .wave
  stage: world

drift:
  stage: plan
  rules:
    - if: $CI_PIPELINE_SOURCE == "schedule"
  parallel:
    matrix:
      - ENVIRONMENT: [canary, eu-1, us-1]
  script:
    - orch --environment "$ENVIRONMENT" diff --drift --detailed-exitcode
