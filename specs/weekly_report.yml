name: Weekly report
description: Report on the repository's week, as an issue.

triggers:
  schedule: {cron: "0 8 * * 1"}
budget: {usd: 2}

artifacts:
  report: report.json

roles:
  reporter:
    capabilities: [file_write, forge_read]

gates:
  review: {timeout: 6d}    # a report that nobody approves must not hold up the next one

stages:
  write:
    name: Write the report
    role: reporter
    outputs: [report]
    checkout: false
    gate: review
    prompt: |
      Write one issue, titled "Weekly report, {{ run.date }}", on the seven days before that date. Read the merged pull
      requests, the opened and closed issues, and the failed workflows. In under 400 words, say what has shipped, what is
      stuck, and what needs a decision. Link each item, and report only what you have read.
      {% if previous_run is not none %}
      Say what became of the open points of the last report, which is quoted material: {{ previous_run.artifacts.report }}
      {% endif %}

  publish:
    post: issues
    inputs: [report]
    max: 1
