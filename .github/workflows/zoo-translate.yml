# Written by `zoo init`, which refreshes it until you edit it.
# zoo: . d2d7e0acbe2e
name: "Translate"
on:
  workflow_dispatch:
    inputs:
      "languages": {description: "Language codes with spaces between them", type: string, default: "de fr"}
      "pages": {description: "The files to translate", type: string, default: "docs/**/*.md"}
      zoo_run_id: {description: "An id for the run (optional)", type: string}
  push: {"branches": ["main", "!zoo/**"], "paths": ["docs/**"]}

permissions: {}
# One workflow at a time works on a run.
concurrency:
  group: zoo-run-${{ inputs.zoo_run_id || format('translate-{0}', github.run_id) }}

jobs:
  zoo:
    name: start
    if: >-
      github.event_name == 'workflow_dispatch' ||
      (github.event_name == 'push' &&
        !github.event.deleted)
    runs-on: ${{ vars.ZOO_RUNS_ON || 'ubuntu-latest' }}
    permissions:
      actions: write # to dispatch the engine
      contents: write # the run's branches
      issues: write # the tracking issue
      pull-requests: write # gates and delivery
      statuses: write # zoo/gate
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with: {persist-credentials: false, ref: "${{ github.event_name != 'workflow_dispatch' && github.event.repository.default_branch || '' }}"}
      - uses: ./.github/actions/zoo # zizmor: ignore[self-repository] it comes from the checkout
        with:
          spec: "translate"
          run: ${{ inputs.zoo_run_id || format('translate-{0}', github.run_id) }}
        env:
          ANTHROPIC_API_KEY: ${{ secrets.ANTHROPIC_API_KEY }}
          ZOO_TOKEN: ${{ secrets.ZOO_TOKEN }}
          ZOO_APP_ID: ${{ secrets.ZOO_APP_ID }}
          ZOO_APP_KEY: ${{ secrets.ZOO_APP_KEY }}
          ANTHROPIC_BASE_URL: ${{ vars.ANTHROPIC_BASE_URL }}
