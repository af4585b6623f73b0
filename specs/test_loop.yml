# `feature` and `fix` use this. The model's code runs only in the strict sandbox, with no network.
name: Test loop
description: Change this repository until its tests pass.

params:
  task:
    description: What to change
  test_command:
    description: The shell command that builds the changed code and runs the tests, with no network
  install_command:
    description: The shell command that installs the dependencies into ignored paths, such as .venv or node_modules
    default: ""

artifacts:
  code: ./

roles:
  developer:
    kind: agent
    capabilities: [file_read, file_write, shell]
    description: >-
      You are a careful developer, new to this repository. Read its guidance for contributors and the code around a
      change before you write, and follow its habits.

defaults:
  prepare: bash -eo pipefail -c "$ZOO_PARAM_INSTALL_COMMAND"    # once, on the base's files, with the network
  idempotent: true    # a shell can change nothing but its workspace

stages:
  implement:    # it names no inputs, so it reads the outputs of the `depends_on` beside `uses`
    name: Implement the change
    role: developer
    outputs: [code]
    prompt_file: test_loop/implement.md

  test:    # it has no outputs, so whatever the tests leave behind is not kept
    name: Run the tests
    inputs: [code]
    run: bash -eo pipefail -c "$ZOO_PARAM_TEST_COMMAND"
    loop: {to: implement, max: 4}    # with no `until`, what a failing command printed goes back as notes
