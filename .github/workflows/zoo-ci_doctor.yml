# Written by `zoo init`, which refreshes it until you edit it.
# zoo: . e98dc543181c
name: "CI doctor"
on:
  workflow_dispatch:
    inputs:
      zoo_issue: {description: "The number of an issue", type: string}
      zoo_pull: {description: "The number of a pull request", type: string}
      zoo_run_id: {description: "An id for the run (optional)", type: string}
  workflow_run: {"types": ["completed"], "workflows": ["CI", "tests"]} # zizmor: ignore[dangerous-triggers] forks are skipped

permissions: {}
# One workflow at a time works on a run.
concurrency:
  group: zoo-run-${{ inputs.zoo_run_id || format('ci_doctor-{0}', github.run_id) }}

jobs:
  zoo:
    name: start
    if: >-
      github.event_name == 'workflow_dispatch' ||
      (github.event_name == 'workflow_run' &&
        contains(fromJSON('["failure", "timed_out", "startup_failure"]'), github.event.workflow_run.conclusion) &&
        github.event.workflow_run.head_repository.full_name == github.repository &&
        !startsWith(github.event.workflow_run.head_branch, 'zoo/') &&
        !startsWith(github.event.workflow_run.path, '.github/workflows/zoo-'))
    runs-on: ${{ vars.ZOO_RUNS_ON || 'ubuntu-latest' }}
    permissions:
      actions: write # to dispatch the engine
      contents: write # the run's branches
      issues: write # the tracking issue
      pull-requests: write # gates and delivery
      statuses: write # zoo/gate
      checks: read # forge_read
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with: {persist-credentials: false}
      - uses: ./.github/actions/zoo # zizmor: ignore[self-repository] it comes from the checkout
        with:
          spec: "ci_doctor"
          run: ${{ inputs.zoo_run_id || format('ci_doctor-{0}', github.run_id) }}
        env:
          ANTHROPIC_API_KEY: ${{ secrets.ANTHROPIC_API_KEY }}
          ZOO_TOKEN: ${{ secrets.ZOO_TOKEN }}
          ZOO_APP_ID: ${{ secrets.ZOO_APP_ID }}
          ZOO_APP_KEY: ${{ secrets.ZOO_APP_KEY }}
          ANTHROPIC_BASE_URL: ${{ vars.ANTHROPIC_BASE_URL }}
