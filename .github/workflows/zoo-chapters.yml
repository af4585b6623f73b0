# Written by `zoo init`, which refreshes it until you edit it.
# zoo: . 59b7c6c00805
name: "Chapters"
on:
  workflow_dispatch:
    inputs:
      "topic": {description: "What it is about", type: string, required: true}
      "audience": {description: "Who it is for, and what they already know", type: string, default: "curious adults who are new to the subject"}
      "chapter_count": {description: "How many chapters", type: number, default: "5"}
      "chapter_minutes": {description: "The length of a chapter when read aloud", type: number, default: "3"}
      zoo_run_id: {description: "An id for the run (optional)", type: string}

permissions: {}
# One workflow at a time works on a run.
concurrency:
  group: zoo-run-${{ inputs.zoo_run_id || format('chapters-{0}', github.run_id) }}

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
          spec: "chapters"
          run: ${{ inputs.zoo_run_id || format('chapters-{0}', github.run_id) }}
        env:
          ANTHROPIC_API_KEY: ${{ secrets.ANTHROPIC_API_KEY }}
          ZOO_TOKEN: ${{ secrets.ZOO_TOKEN }}
          ZOO_APP_ID: ${{ secrets.ZOO_APP_ID }}
          ZOO_APP_KEY: ${{ secrets.ZOO_APP_KEY }}
          ANTHROPIC_BASE_URL: ${{ vars.ANTHROPIC_BASE_URL }}
