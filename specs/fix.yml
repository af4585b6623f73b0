name: Fix
description: On the comment `/zoo fix TEXT`, change a pull request until its tests pass, and push that after a review.

triggers: {command: fix}
deliver: push

params:    # replace the defaults with your own commands if the script does not know your project
  test_command:
    description: The shell command that builds the changed code and runs the tests, with no network
    default: bash specs/fix/project.sh test
  install_command:
    description: The shell command that installs the dependencies into ignored paths
    default: bash specs/fix/project.sh install

gates:
  code_review: {on_reject: build.implement}

stages:
  build:
    uses: test_loop
    with:
      test_command: "{{ params.test_command }}"
      install_command: "{{ params.install_command }}"
      task: |
        You are on the branch of a pull request. Change it as a maintainer asks:

        {{ run.event.text or 'Make its tests pass.' }}

  review:
    name: Review the fix
    depends_on: [build]
    inputs: [code]
    gate: code_review
