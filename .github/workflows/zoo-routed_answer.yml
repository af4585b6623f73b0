# Written by `zoo init`, which refreshes it until you edit it.
# zoo: . abf8acb5ef52
name: "Routed answer"
on:
  workflow_dispatch:
    inputs:
      "question": {description: "What you want to know", type: string, required: true}
      "min_confidence": {description: "Below this confidence, a person reviews the answer", type: number, default: "0.7"}
      zoo_run_id: {description: "An id for the run (optional)", type: string}

permissions: {}
# One workflow at a time works on a run.
concurrency:
  group: zoo-run-${{ inputs.zoo_run_id || format('routed_answer-{0}', github.run_id) }}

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
          spec: "routed_answer"
          run: ${{ inputs.zoo_run_id || format('routed_answer-{0}', github.run_id) }}
        env:
          ANTHROPIC_API_KEY: ${{ secrets.ANTHROPIC_API_KEY }}
          ZOO_TOKEN: ${{ secrets.ZOO_TOKEN }}
          ZOO_APP_ID: ${{ secrets.ZOO_APP_ID }}
          ZOO_APP_KEY: ${{ secrets.ZOO_APP_KEY }}
          ANTHROPIC_BASE_URL: ${{ vars.ANTHROPIC_BASE_URL }}
