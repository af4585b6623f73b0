name: gitflow-zoo
description: Start a run of a gitflow-zoo spec, or sync one. Check the repository out first.

inputs:
  spec:
    description: The spec to start, from this workflow's form or one of the spec's triggers.
    default: ""
  run:
    description: The run's id. Without a spec, the run to sync. With neither, every open run is checked for pending work.
    default: ""
  matrix:
    description: Whether a later job of this workflow runs the `shards` output, inside the run's concurrency group.
    default: "false"
  shard:
    description: The shard of the run that this job is, from the `shards` output.
    default: ""
  extras:
    description: Extras of the package to install, separated by commas.
    default: ""
  token:
    description: The token for git and for GitHub's API. Stages never see it.
    default: ${{ github.token }}

outputs:
  shards:
    description: A JSON list with the `shard`, `stage` and `labels` of each job to run. Empty if there are none.
    value: ${{ steps.zoo.outputs.shards }}
  escaped-shards:
    description: >-
      The text of `shards` as the content of a JSON string, with no brackets. Use it for a job's output, which the runner
      drops if it contains a line of a secret.
    value: ${{ steps.zoo.outputs.escaped-shards }}

runs:
  using: composite
  steps:
    - id: install
      name: Install zoo
      shell: bash
      env:
        ZOO_EXTRAS: ${{ inputs.extras }}
        # Every step of an Action inherits the caller's `env`, and the installer needs no credentials.
        ZOO_TOKEN: ""
        ZOO_APP_ID: ""
        ZOO_APP_KEY: ""
      run: exec bash "$GITHUB_ACTION_PATH/install.sh"
    - id: zoo
      name: Run zoo
      shell: bash
      env:
        GITHUB_TOKEN: ${{ inputs.token }}
        ZOO_PYTHON: ${{ steps.install.outputs.python }}
        ZOO_ACTION_SPEC: ${{ inputs.spec }}
        ZOO_ACTION_RUN: ${{ inputs.run }}
        ZOO_ACTION_MATRIX: ${{ inputs.matrix }}
        ZOO_ACTION_SHARD: ${{ inputs.shard }}
      # A cancelled job signals only the step's own process, hence exec. -I keeps the repository's modules out.
      run: >-
        exec "$ZOO_PYTHON" -I -m gitflow_zoo action --spec="$ZOO_ACTION_SPEC" --run="$ZOO_ACTION_RUN"
        --matrix="$ZOO_ACTION_MATRIX" --shard="$ZOO_ACTION_SHARD"
