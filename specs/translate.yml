name: Translate
description: Translate the documentation, and keep each language up to date.

triggers:
  push: {branches: [main], paths: ["docs/**"]}
concurrency: 8

params:
  languages: {description: Language codes with spaces between them, default: de fr}
  pages: {description: The files to translate, default: "docs/**/*.md"}

artifacts:
  translation: "i18n/{{ item.language }}/{{ item.page }}"

roles:
  translator: agent
  owners: {kind: human, members: codeowners}    # CODEOWNERS needs a line such as `/i18n/de/ @acme/german`

gates:
  review: {approver: owners, group_by: item.language}

stages:
  translate:
    foreach:
      page: files(params.pages)
      language: params.languages.split()
    role: translator
    requires: [file_write]
    outputs: [translation]
    checkout: false
    cache: true
    gate: review
    prompt: |
      Translate the page into the language with the code {{ item.language }}. Keep its structure, front matter keys, link
      targets, code and commands exactly as they are. Add nothing and omit nothing.
