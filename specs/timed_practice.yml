# An agent, a gate and a human stage, one step at a time: `zoo continue` starts each stage after the first.
name: Timed practice
description: Map a topic, sit a quiz on it against the clock, and learn from your mistakes.
pace: step

params:
  topic:
    description: What to practise, and at what level
  materials:
    type: file
    description: A syllabus, past papers or your own notes, as text, a PDF or an image
    default: null
  question_count: {type: integer, description: How many questions, default: 20, min: 1, max: 100}
  time_limit: {type: integer, description: Minutes for the whole quiz, default: 30, min: 1, max: 240}

chat_tasks:
  analyse:
    label: Analyse a syllabus and past papers
    prompt: >-
      Ask for the topic and for the file with the syllabus or papers, then start a run with it as `materials`.
      From the `materials` artifact, tell the learner which areas carry most marks and what comes up again and again.
  start:
    label: Start a timed practice
    prompt: >-
      Ask for the topic and level, the number of questions and the time limit. Suggest a minute and a half a
      question. Materials are optional. Then start a run.
  mistakes:
    label: Review my mistakes
    prompt: >-
      Read `review`, `quiz` and `learner_state` of the learner's latest run that has them. Take one mistake at a
      time, and let the learner try it again before you explain it. Start no run.
  explain:
    label: Explain a concept
    prompt: >-
      Ask which concept, and offer the weak points of the latest `review` if there is one. Explain it at the level of
      that run's `knowledge`, with one worked example, then ask one question to check. Start no run.
  report:
    label: Show my report
    prompt: >-
      Read the latest run's `report` and give its result and next steps. Compare it with earlier runs on the topic.
      If there is no report yet, say what the run is waiting for.

artifacts:
  materials:
    path: practice/{{ run.id }}/materials.json
    schema: timed_practice/materials.schema.json
    deliver: false
  knowledge: practice/{{ run.id }}/knowledge-map.md
  quiz:
    path: practice/{{ run.id }}/quiz.json
    schema: timed_practice/quiz.schema.json
  learner_state:
    path: practice/{{ run.id }}/learner-state.json
    schema: timed_practice/learner-state.schema.json
  review:
    path: practice/{{ run.id }}/review.json
    schema: timed_practice/review.schema.json
  report: practice/{{ run.id }}/report.md

roles:
  tutor:
    kind: agent
    capabilities: [file_read, web_search, file_write]
    description: >-
      You are a patient and exact tutor. Write to the learner as "you", in the language that the topic is written in.
      Prefer a concrete example to a general remark, and never present a guess as a fact.
  learner: {kind: human}

gates:
  quiz_review: {approver: learner}

defaults:
  checkout: false    # no stage needs the rest of the repository

stages:
  intake:
    name: Take in the materials
    role: tutor
    outputs: [materials]
    prompt_file: timed_practice/intake.md

  map:
    name: Map the topic
    role: tutor
    inputs: [materials]
    outputs: [knowledge]
    prompt_file: timed_practice/map.md

  practice:
    name: Write the quiz
    role: tutor
    requires: [file_read, file_write]    # the research is done, so it gets no web search
    inputs: [materials, knowledge]
    outputs: [quiz]
    gate: quiz_review
    prompt_file: timed_practice/practice.md

  sitting:
    name: Sit the quiz
    role: learner
    inputs: [quiz]
    outputs: [learner_state]
    prompt_file: timed_practice/sitting.md

  review:
    name: Review the answers
    role: tutor
    requires: [file_read, file_write]
    inputs: [knowledge, quiz, learner_state]
    outputs: [review]
    prompt_file: timed_practice/review.md

  report:
    name: Write the report
    role: tutor
    requires: [file_read, file_write]
    inputs: [knowledge, review]
    outputs: [report]
    prompt_file: timed_practice/report.md
