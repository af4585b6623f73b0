# Written by `zoo init`, which refreshes it until you edit it.
# zoo: . 082f2c05fe84
# Does what is due in one run. The relay dispatches it; so may you, at any time.
name: zoo engine
run-name: zoo ${{ inputs.run || 'sweep' }}
on:
  workflow_dispatch:
    inputs:
      run: {description: "The run to sync. If empty, every run that needs it.", type: string}

permissions: {}
# One workflow at a time works on a run.
concurrency:
  group: zoo-run-${{ inputs.run }}

jobs:
  zoo:
    name: sync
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
          run: ${{ inputs.run }}
        env:
          ANTHROPIC_API_KEY: ${{ secrets.ANTHROPIC_API_KEY }}
          SMTP_PASSWORD: ${{ secrets.SMTP_PASSWORD }}
          SMTP_URL: ${{ secrets.SMTP_URL }}
          ZOO_TOKEN: ${{ secrets.ZOO_TOKEN }}
          ZOO_APP_ID: ${{ secrets.ZOO_APP_ID }}
          ZOO_APP_KEY: ${{ secrets.ZOO_APP_KEY }}
          ANTHROPIC_BASE_URL: ${{ vars.ANTHROPIC_BASE_URL }}
