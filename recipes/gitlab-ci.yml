# Set AGENT_IMAGE (built on the Containerfile) and your model's key as masked CI/CD variables.
mantlet:
  image: $AGENT_IMAGE
  rules:
    - if: $CI_PIPELINE_SOURCE == "merge_request_event"
  variables:
    GIT_DEPTH: "0"
    PROMPT: Run the tests, and fix what fails.
  script:
    # The tip of the target branch. The author of a merge request can choose the merge base.
    - git -c safe.directory="$PWD" fetch --no-tags origin "+refs/heads/$CI_MERGE_REQUEST_TARGET_BRANCH_NAME:refs/mantlet/base"
    - rm -rf mantlet-out
    - mantlet-ci . refs/mantlet/base mantlet-out "--prompt=$PROMPT"
  artifacts:
    when: always
    paths:
      - mantlet-out/
