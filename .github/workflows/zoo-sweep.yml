# Written by `zoo init`, which refreshes it until you edit it.
# zoo: . ec290e91edaa
# Wakes the engine for timeouts, interrupted jobs and `deliver: merge`.
# zoo enables this workflow while a run needs it, and it disables itself when no run does.
name: zoo sweep
on:
  schedule: [{cron: "17 */6 * * *"}]

permissions: {}
concurrency:
  group: zoo-sweep

jobs:
  zoo:
    name: sweep
    runs-on: ${{ vars.ZOO_RUNS_ON || 'ubuntu-latest' }}
    timeout-minutes: 30
    permissions:
      actions: write # to dispatch the engine, and to disable this workflow
      contents: read # the runs' branches
      issues: read # commands
      pull-requests: read # decisions
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with: {persist-credentials: false}
      - uses: ./.github/actions/zoo # zizmor: ignore[self-repository] it comes from the checkout
