name: Triage
description: Give a new issue its labels and a first reply.

triggers:
  issue_opened: {from: anyone, max_runs_per_day: 20}
budget: {usd: 0.5}

artifacts:
  labels: labels.json
  reply: reply.md

roles:
  triager:
    capabilities: [file_read, file_write, forge_read]

stages:
  read:    # to see each reply before it is posted, add a `gate`
    name: Read the issue
    role: triager
    outputs: [labels, reply]
    prompt: |
      Triage issue {{ run.issue.number }}. Search the other issues for a duplicate, and read the code or the
      documentation that it concerns.

      Choose only labels that you are sure of. Then reply to its author in their language, in under 150 words: answer a
      question, link a duplicate or a workaround, or ask for exactly what is missing to reproduce a bug. Promise nothing
      on the maintainers' behalf. If you have nothing useful to say, leave the reply empty.

  label:
    post: labels
    inputs: [labels]
    allow: [bug, enhancement, documentation, question, duplicate]
    max: 2

  answer:
    post: comment
    inputs: [reply]
