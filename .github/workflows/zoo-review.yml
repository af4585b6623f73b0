# Written by `zoo init`, which refreshes it until you edit it.
# zoo: . d1e7f02ec498
name: "Review"
on:
  workflow_dispatch:
    inputs:
      zoo_issue: {description: "The number of an issue", type: string}
      zoo_pull: {description: "The number of a pull request", type: string}
      zoo_run_id: {description: "An id for the run (optional)", type: string}
  issue_comment: {types: [created]} # zizmor: ignore[dangerous-triggers] the job checks its author
  pull_request: {"types": ["opened", "reopened", "synchronize"]}

permissions: {}
# One workflow at a time works on a run.
concurrency:
  group: zoo-run-${{ inputs.zoo_run_id || format('review-{0}', github.run_id) }}

jobs:
  zoo:
    name: start
    if: >-
      github.event_name == 'workflow_dispatch' ||
      (github.event_name == 'pull_request' &&
        github.event.pull_request.head.repo.full_name == github.repository &&
        !startsWith(github.event.pull_request.head.ref, 'zoo/') &&
        (github.event.sender.type != 'Bot' || github.event.action == 'closed') &&
        (github.event.sender.id != github.event.pull_request.user.id || github.event.action == 'synchronize' ||
          github.event.repository.private || !contains(fromJSON('["NONE", "FIRST_TIMER", "FIRST_TIME_CONTRIBUTOR", "MANNEQUIN"]'), github.event.pull_request.author_association))) ||
      (github.event_name == 'issue_comment' &&
        (contains(github.event.comment.body, '/zoo review')) &&
        !contains(github.event.comment.body, '<!-- zoo:') &&
        github.event.sender.type != 'Bot' &&
        (github.event.repository.private || !contains(fromJSON('["NONE", "FIRST_TIMER", "FIRST_TIME_CONTRIBUTOR", "MANNEQUIN"]'), github.event.comment.author_association)))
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
        with: {persist-credentials: false, ref: "${{ github.event_name != 'workflow_dispatch' && github.event.repository.default_branch || '' }}"}
      - uses: ./.github/actions/zoo # zizmor: ignore[self-repository] it comes from the checkout
        with:
          spec: "review"
          run: ${{ inputs.zoo_run_id || format('review-{0}', github.run_id) }}
        env:
          ANTHROPIC_API_KEY: ${{ secrets.ANTHROPIC_API_KEY }}
          ZOO_TOKEN: ${{ secrets.ZOO_TOKEN }}
          ZOO_APP_ID: ${{ secrets.ZOO_APP_ID }}
          ZOO_APP_KEY: ${{ secrets.ZOO_APP_KEY }}
          ANTHROPIC_BASE_URL: ${{ vars.ANTHROPIC_BASE_URL }}
