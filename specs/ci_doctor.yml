name: CI doctor
description: Diagnose a failed workflow from its logs.

triggers:
  workflow_failed: {name: [CI, tests], max_runs_per_day: 20}    # the `name` of each workflow to watch
budget: {usd: 1}

artifacts:
  diagnosis: diagnosis.md
  issues: issues.json

roles:
  investigator:
    capabilities: [file_read, file_write, forge_read]
    description: >-
      You diagnose failed CI runs. Find the first error in the logs of the failed jobs, and trace it to its cause in the
      workspace, which has the commit that failed. Report the failing step, the few log lines that matter, the cause with
      its file and line, and the smallest fix. Say whether the commit caused it or it is intermittent, and how sure you are.

stages:
  diagnose_pull:
    name: Diagnose it for the pull request
    when: run.pull is not none
    role: investigator
    outputs: [diagnosis]
    prompt: "Diagnose this failure, as a comment for the pull request's author: {{ run.event.text }}"

  comment:
    when: run.pull is not none
    post: comment
    inputs: [diagnosis]

  diagnose_branch:
    name: Diagnose it for an issue
    when: run.pull is none
    role: investigator
    outputs: [issues]
    prompt: |
      Diagnose this failure, as one issue: {{ run.event.text }}
      If an open issue reports the same cause already, write an empty list.

  report:
    post: issues
    inputs: [issues]
    max: 1
