# Written by `zoo init`, which refreshes it until you edit it.
# zoo: . 0a1ef5eec07b
name: "Release notes"
on:
  workflow_dispatch:
    inputs:
      "since": {description: "The tag or commit of the last release (by default, the nearest earlier tag)", type: string}
      "per_section": {description: "The most entries in a section; the smaller changes beyond that are only counted", type: number, default: "6"}
      zoo_run_id: {description: "An id for the run (optional)", type: string}

permissions: {}
# One workflow at a time works on a run.
concurrency:
  group: zoo-run-${{ inputs.zoo_run_id || format('release_notes-{0}', github.run_id) }}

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
          spec: "release_notes"
          run: ${{ inputs.zoo_run_id || format('release_notes-{0}', github.run_id) }}
        env:
          ZOO_TOKEN: ${{ secrets.ZOO_TOKEN }}
          ZOO_APP_ID: ${{ secrets.ZOO_APP_ID }}
          ZOO_APP_KEY: ${{ secrets.ZOO_APP_KEY }}
