# Two pull requests, with a loop between them.
name: Feature
description: Plan a change to this repository, then implement it until the tests pass, with a review of each.

params:
  request:
    description: The change that you want, and why
  test_command:
    description: The shell command that builds the changed code and runs the tests, with no network
  install_command:
    description: The shell command that installs the dependencies into ignored paths, such as .venv or node_modules
    default: ""

artifacts:
  plan:
    path: plans/{{ run.id }}.md
    deliver: false

roles:
  maintainer: {kind: human}

gates:
  plan_review: {approver: maintainer}
  code_review: {approver: maintainer, on_reject: build.implement}

stages:
  plan:
    name: Plan the change
    role: developer    # this role and the artifact `code` come from test_loop
    requires: [file_read, file_write]
    outputs: [plan]
    gate: plan_review
    prompt_file: feature/plan.md

  build:
    uses: test_loop
    depends_on: [plan]
    with:
      test_command: "{{ params.test_command }}"
      install_command: "{{ params.install_command }}"
      task: |
        Carry out the approved plan for this request, and leave the plan as it is. Where the two differ, the plan wins,
        since a maintainer may have edited it.

        {{ params.request }}

  review:    # only a gate, so nobody is asked until the tests pass
    name: Review the change
    depends_on: [build]
    inputs: [code]
    gate: code_review
