"""A spec that translates each page into each language, and the pages that it reads."""

PAGES = {"docs/en/a.md": "A\n", "docs/en/guide/b.md": "B\n"}
TRANSLATION_PATH = "docs/{{ item.language }}/{{ item.page | replace('docs/en/', '') }}"
TRACE_OUTPUT = 'echo "$ZOO_OUTPUT_TRANSLATION" >>"$HOME/trace"'
TRANSLATE_SCRIPT = f'{TRACE_OUTPUT}; cat "docs/en/${{ZOO_OUTPUT_TRANSLATION#docs/*/}}" >"$ZOO_OUTPUT_TRANSLATION"'


def build_translation_spec(gate=None, **stage_overrides):
    """Return a spec with the stage `translate`, which copies each page and traces the path of the copy."""
    stage = {
        "foreach": {"page": "files('docs/en/**/*.md')", "language": "params.languages | split(',')"},
        "run": TRANSLATE_SCRIPT,
        "outputs": ["translation"],
        "checkout": False,
    } | ({} if gate is None else {"gate": "review"})
    return {
        "params": {"languages": {"default": "de,fr"}},
        "artifacts": {"translation": TRANSLATION_PATH},
        "gates": {"review": gate or {}},
        "stages": {"translate": {key: value for key, value in (stage | stage_overrides).items() if value is not None}},
    }


def find_item(state, page, language, stage="translate"):
    """Return the task for the path `page` below `docs/en/`, or None."""
    value = {"page": f"docs/en/{page}", "language": language}
    return next((task for task in state.tasks.items_by_stage[stage].values() if task.item.value == value), None)
