# Wakes the engine when a person acts, or a bot merges.
# It checks nothing out, holds no secret and passes on only a run's id: the engine asks GitHub what happened, and who did it.
name: zoo relay
on:
  pull_request_review: {types: [submitted, dismissed]}
  pull_request_review_comment: {types: [created]}
  pull_request: {types: [closed, reopened]}
  issue_comment: {types: [created]} # zizmor: ignore[dangerous-triggers] a comment can only cause a wake
  push: {branches: ["zoo/*/main", "zoo/*/result", "zoo/*/gate/**"]}

permissions: {}

jobs:
  relay:
    name: wake the engine
    # A gate's merge is also a push, so it is relayed as that, unless it had no changes to push.
    # A bot's push or close may be the engine's own, so only its merge is relayed, as the pull request's event.
    if: >-
      (github.event.sender.type != 'Bot' || (github.event_name == 'pull_request' && github.event.pull_request.merged)) && (
        (github.event_name == 'push' && !github.event.deleted) ||
        (github.event_name == 'issue_comment' && contains(github.event.comment.body, '/zoo') &&
          contains(github.event.issue.body, '<!-- zoo:run ') &&
          (github.event.issue.pull_request || contains(github.event.issue.labels.*.name, 'zoo'))) ||
        (github.event.pull_request.head.repo.full_name == github.repository &&
          startsWith(github.event.pull_request.head.ref, 'zoo/') && (
            (github.event_name == 'pull_request' &&
              (!github.event.pull_request.merged || github.event.pull_request.changed_files == 0 ||
                github.event.sender.type == 'Bot' || endsWith(github.event.pull_request.head.ref, '/result'))) ||
            (github.event_name == 'pull_request_review_comment' && contains(github.event.comment.body, '/zoo')) ||
            (github.event_name == 'pull_request_review' &&
              (github.event.review.state != 'commented' || contains(github.event.review.body, '/zoo'))))))
    runs-on: ${{ vars.ZOO_RUNS_ON || 'ubuntu-latest' }}
    timeout-minutes: 5
    permissions:
      actions: write # to dispatch the engine
    steps:
      - name: Dispatch the engine
        shell: bash
        env:
          GITHUB_TOKEN: ${{ github.token }}
        run: |
          event() { jq --raw-output "$1 // empty" "$GITHUB_EVENT_PATH"; }
          # No API version is named: GitHub answers 410 to a retired one, and these requests are the same in all.
          api() {
            curl --silent --show-error --fail-with-body --retry 4 --max-time 30 \
              --header "Authorization: Bearer $GITHUB_TOKEN" "$GITHUB_API_URL/repos/$GITHUB_REPOSITORY/$1" "${@:2}"
          }
          if [[ $GITHUB_EVENT_NAME == issue_comment ]]; then
            text=$(event .issue.body) pattern='<!-- zoo:run ([a-z0-9_-]{1,64}) -->'
          else
            text=$(event '.pull_request.head.ref // .ref') pattern='^(refs/heads/)?zoo/([a-z0-9_-]{1,64})/'
          fi
          [[ $text =~ $pattern ]] || exit 0
          run=${BASH_REMATCH[${#BASH_REMATCH[@]} - 1]}
          # Anyone may comment or review. If GitHub cannot say who this is, the engine will ask again.
          if [[ $GITHUB_EVENT_NAME == issue_comment || $GITHUB_EVENT_NAME == pull_request_review* ]]; then
            may=$(api "collaborators/$(event '.sender.login | @uri')/permission" | jq --raw-output .permission) || true
            if [[ $may == read || $may == none ]]; then exit 0; fi
          fi
          wake=$(jq --arg run "$run" '{ref: .repository.default_branch, inputs: {run: $run}}' "$GITHUB_EVENT_PATH")
          api actions/workflows/zoo-engine.yml/dispatches --header "Content-Type: application/json" --data "$wake"
          echo "Woke the engine for $run."
