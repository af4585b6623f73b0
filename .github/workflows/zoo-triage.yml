# Written by `zoo init`, which refreshes it until you edit it.
# zoo: . 0b712d1d6183
name: "Triage"
on:
  workflow_dispatch:
    inputs:
      zoo_issue: {description: "The number of an issue", type: string}
      zoo_run_id: {description: "An id for the run (optional)", type: string}
  issues: {types: [opened]}

permissions: {}
# One workflow at a time works on a run.
concurrency:
  group: zoo-run-${{ inputs.zoo_run_id || format('triage-{0}', github.run_id) }}

jobs:
  zoo:
    name: start
    if: >-
      github.event_name == 'workflow_dispatch' ||
      (github.event_name == 'issues' &&
        github.event.action == 'opened' &&
        !contains(github.event.issue.body, '<!-- zoo:'))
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
          spec: "triage"
          run: ${{ inputs.zoo_run_id || format('triage-{0}', github.run_id) }}
        env:
          ANTHROPIC_API_KEY: ${{ secrets.ANTHROPIC_API_KEY }}
          ZOO_TOKEN: ${{ secrets.ZOO_TOKEN }}
          ZOO_APP_ID: ${{ secrets.ZOO_APP_ID }}
          ZOO_APP_KEY: ${{ secrets.ZOO_APP_KEY }}
          ANTHROPIC_BASE_URL: ${{ vars.ANTHROPIC_BASE_URL }}
