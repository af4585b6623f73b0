# Written by `zoo init`, which refreshes it until you edit it.
# zoo: . 07c44455bf3c
name: "Timed practice"
on:
  workflow_dispatch:
    inputs:
      "topic": {description: "What to practise, and at what level", type: string, required: true}
      "materials": {description: "A syllabus, past papers or your own notes, as text, a PDF or an image (a path in the repository)", type: string}
      "question_count": {description: "How many questions", type: number, default: "20"}
      "time_limit": {description: "Minutes for the whole quiz", type: number, default: "30"}
      zoo_run_id: {description: "An id for the run (optional)", type: string}

permissions: {}
# One workflow at a time works on a run.
concurrency:
  group: zoo-run-${{ inputs.zoo_run_id || format('timed_practice-{0}', github.run_id) }}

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
          spec: "timed_practice"
          run: ${{ inputs.zoo_run_id || format('timed_practice-{0}', github.run_id) }}
        env:
          ANTHROPIC_API_KEY: ${{ secrets.ANTHROPIC_API_KEY }}
          ZOO_TOKEN: ${{ secrets.ZOO_TOKEN }}
          ZOO_APP_ID: ${{ secrets.ZOO_APP_ID }}
          ZOO_APP_KEY: ${{ secrets.ZOO_APP_KEY }}
          ANTHROPIC_BASE_URL: ${{ vars.ANTHROPIC_BASE_URL }}
