name: mantlet
description: Run a coding agent in a container, under the base commit's policy.

inputs:
  prompt:
    description: What the agent is to do.
    required: true
  target:
    description: The model, as MODEL@BACKEND. By default the policy or the key that is set decides.
    default: ""
  keys:
    description: The names of the variables that mantlet itself needs. Commands never see them.
    default: ANTHROPIC_API_KEY GEMINI_API_KEY OPENAI_API_KEY VENICE_API_KEY
  image:
    description: An image built on the Containerfile. By default the plain one is built.
    default: ""
  artifact:
    description: The name of the artifact with the audit log, the diff and the answer.
    default: mantlet

outputs:
  folder:
    description: The folder that holds audit.jsonl, changes.diff and answer.txt.
    value: ${{ steps.agent.outputs.folder }}

runs:
  using: composite
  steps:
    - uses: actions/checkout@v6
      with:
        path: mantlet-checkout
        fetch-depth: 0
        persist-credentials: false

    - id: agent
      shell: bash
      # Inputs arrive as variables, so that no text of theirs is read as shell.
      env:
        PROMPT: ${{ inputs.prompt }}
        TARGET: ${{ inputs.target }}
        KEYS: ${{ inputs.keys }}
        IMAGE: ${{ inputs.image }}
        BASE: ${{ github.event.pull_request.base.sha || format('refs/remotes/origin/{0}', github.event.repository.default_branch) }}
      run: |
        if [[ -z $IMAGE ]]; then
          IMAGE=$(docker build --quiet --file "$GITHUB_ACTION_PATH/Containerfile" "$GITHUB_ACTION_PATH")
        fi
        variables=()
        for name in $KEYS; do variables+=(--env "$name"); done
        folder=$(mktemp -d "$RUNNER_TEMP/mantlet.XXXXXX")
        echo "folder=$folder" >>"$GITHUB_OUTPUT"
        container=$(basename "$folder")

        # The runner must not take the agent's output for workflow commands.
        resume=$(openssl rand -hex 16)
        echo "::stop-commands::$resume"
        status=0
        docker run --name "$container" --cap-drop ALL --security-opt no-new-privileges \
          "${variables[@]}" --volume "$GITHUB_WORKSPACE/mantlet-checkout:/checkout:ro" "$IMAGE" \
          mantlet-ci /checkout "$BASE" /out "--prompt=$PROMPT" ${TARGET:+"--target=$TARGET"} \
          2>&1 || status=$?
        echo "::$resume::"

        docker cp "$container:/out/." "$folder"
        docker rm "$container" >/dev/null
        exit "$status"

    - if: always() && steps.agent.outputs.folder
      uses: actions/upload-artifact@v6
      with:
        name: ${{ inputs.artifact }}
        path: ${{ steps.agent.outputs.folder }}
