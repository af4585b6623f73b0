# Written by `zoo init`, which refreshes it until you edit it.
# zoo: . b84f73b5c622
name: "Test loop"
on:
  workflow_dispatch:
    inputs:
      "task": {description: "What to change", type: string, required: true}
      "test_command": {description: "The shell command that builds the changed code and runs the tests, with no network", type: string, required: true}
      "install_command": {description: "The shell command that installs the dependencies into ignored paths, such as .venv or node_modules", type: string}
      zoo_run_id: {description: "An id for the run (optional)", type: string}

permissions: {}
# One workflow at a time works on a run.
concurrency:
  group: zoo-run-${{ inputs.zoo_run_id || format('test_loop-{0}', github.run_id) }}

jobs:
  zoo:
    name: start
    runs-on: ${{ vars.ZOO_RUNS_ON || 'ubuntu-latest' }}
    permissions:
      actions: write # to dispatch the engine
      contents: write # the run's branches
      issues: write # the tracking issue
      pull-requests: write # gates and delivery
      statuses: write # zoo/gate
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with: {persist-credentials: false}
      - uses: ./.github/actions/zoo # zizmor: ignore[self-repository] it comes from the checkout
        with:
          spec: "test_loop"
          run: ${{ inputs.zoo_run_id || format('test_loop-{0}', github.run_id) }}
        env:
          ANTHROPIC_API_KEY: ${{ secrets.ANTHROPIC_API_KEY }}
          ZOO_TOKEN: ${{ secrets.ZOO_TOKEN }}
          ZOO_APP_ID: ${{ secrets.ZOO_APP_ID }}
          ZOO_APP_KEY: ${{ secrets.ZOO_APP_KEY }}
          ANTHROPIC_BASE_URL: ${{ vars.ANTHROPIC_BASE_URL }}
