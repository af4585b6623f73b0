# One command and one gate. It needs no model and no key.
name: Release notes
description: Turn the commits since the last tag into grouped release notes, and revise them from your review.

params:
  since:
    description: The tag or commit of the last release (by default, the nearest earlier tag)
    default: null
  per_section:
    type: integer
    description: The most entries in a section; the smaller changes beyond that are only counted
    default: 6
    min: 1

artifacts:
  notes: RELEASE_NOTES.md

roles:
  maintainer: {kind: human}

gates:
  notes_review: {approver: maintainer}

stages:
  draft:
    name: Draft the release notes
    run: python3 -B specs/release_notes/write.py
    outputs: [notes]
    idempotent: true    # it only reads history, so a crash never leaves it in doubt
    merge_edits: false    # the script reads people's edits from ZOO_PREVIOUS
    gate: notes_review
