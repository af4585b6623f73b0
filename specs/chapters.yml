# A pipeline for each item of a list. Whatever is sent back, only the chapters that it changes are redone.
name: Chapters
description: Write a narrated explainer, chapter by chapter, with a text to read and a text to record.

params:
  topic:
    description: What it is about
  audience:
    description: Who it is for, and what they already know
    default: curious adults who are new to the subject
  chapter_count: {type: integer, description: How many chapters, default: 5, min: 1, max: 30}
  chapter_minutes: {type: integer, description: The length of a chapter when read aloud, default: 3, min: 1, max: 20}

artifacts:
  script:
    path: chapters/{{ run.id }}/script.json
    schema: chapters/script.schema.json
  drafts: chapters/{{ run.id }}/drafts/{{ key }}.md
  voice_overs: chapters/{{ run.id }}/voice-over/{{ key }}.txt
  book: chapters/{{ run.id }}/book.md
  narration: chapters/{{ run.id }}/narration.md

roles:
  writer:
    kind: agent
    capabilities: [file_read, file_write]
    description: >-
      You explain things in plain words and with concrete examples, in the language that the topic is written in.
      You invent no figures, quotations or sources.
  editor: {kind: human}

gates:
  # One pull request for all chapters: a comment on a chapter redoes it alone. Add `per_item: true` for one each.
  chapter_review: {approver: editor}
  final_review: {approver: editor, on_reject: script}

stages:
  script:
    name: Plan the script
    role: writer
    checkout: false
    outputs: [script]
    prompt: |
      Plan an explainer on {{ params.topic }} for {{ params.audience }}, in {{ params.chapter_count }} chapters of
      about {{ params.chapter_minutes }} minutes each.

      Open with a question that the audience cares about, and answer it by the end. Give each chapter one idea.
      Each will be written separately, so its entry must say all that its writer needs.

      If you are revising, leave alone every word that the notes do not touch. Changing a chapter's entry has that
      chapter written and reviewed again, and changing the title or the style does that to all of them.

  draft:
    name: Draft a chapter
    role: writer
    checkout: false
    foreach: artifacts.script.chapters
    key: item.id
    outputs: [drafts]
    gate: chapter_review
    prompt: |
      Write the chapter "{{ item.title }}" of "{{ artifacts.script.title }}", for {{ params.audience }}, in about
      {{ params.chapter_minutes * 150 }} words of Markdown. Begin with its title as a `#` heading.

      Style: {{ artifacts.script.style }}
      The audience already knows: {{ item.builds_on }}
      Make these points, in order:
      {% for point in item.points -%}
      - {{ point }}
      {% endfor %}
      Chapters may be reordered, so mention no other by its number or its place.

  voice_over:
    name: Write a chapter's voice-over
    role: writer
    checkout: false
    foreach: artifacts.script.chapters    # the same list, so each item reads only its own draft
    key: item.id
    inputs: [drafts]
    outputs: [voice_overs]
    prompt: |
      Turn the approved draft of "{{ item.title }}" into words to be read aloud. Keep its facts and their order, and
      add none.

      Use short sentences, and a blank line for each pause. Write numbers, symbols and abbreviations as they are
      spoken, and say what a table or a piece of code shows. Write only what the narrator says: no Markdown, links
      or stage directions.

  assemble:
    name: Put it together
    run: python3 specs/chapters/assemble.py
    sandbox: process    # it reads a model's text and runs none of it, so it does not need the strict sandbox
    inputs: [script, drafts, voice_overs]
    outputs: [book, narration]
    idempotent: true
    gate: final_review
