"""Selection of the fixtures that replace one attempt of an agent."""

import re
from collections.abc import Collection, Mapping
from typing import NamedTuple

from gitflow_zoo.core.state.run_state import State
from gitflow_zoo.core.values import ArtifactVersion, TreeEntry, format_utc_date
from gitflow_zoo.errors import TaskError
from gitflow_zoo.execution.job import Job
from gitflow_zoo.git.trees import TreeStore, is_directory_entry
from gitflow_zoo.spec.artifact_paths import WHOLE_TREE_PATH

OVERRIDES_DIRECTORY = "_tasks"
"""Has a directory for each stage, item or round whose fixtures differ from the defaults."""
_OVERRIDE_NAME_PATTERN = re.compile(r"([^+@]+)(?:\+([^+@]+))?(?:@([1-9][0-9]{0,8}))?")
_TEMPLATE_PATTERN = re.compile(r"\{%.*%\}|\{\{.*?\}\}", re.DOTALL)


class OverrideScope(NamedTuple):
    """The attempts that an override applies to. Of two that apply, the greater takes precedence."""

    stage: str
    first_round: int
    item: str
    """The name of an item or a group. Empty for the whole stage."""


def parse_override_name(name: str) -> OverrideScope | None:
    """Parse `STAGE[+ITEM][@ROUND]`. Return None if `name` has another form."""
    match = _OVERRIDE_NAME_PATTERN.fullmatch(name)
    return OverrideScope(match[1], int(match[3] or 1), match[2] or "") if match else None


class FixtureSelector:
    """Looks up output paths in a run's fixtures. It keeps only immutable values, so worker threads can share it."""

    def __init__(self, trees: TreeStore, state: State, verdict_paths: Collection[str]) -> None:
        fixtures = state.start_event.fixtures
        assert fixtures
        self.workflow, self._trees, self._verdict_paths = state.workflow, trees, verdict_paths
        self._directory = fixtures.directory
        placeholder_values = {"RUN_ID": state.run, "RUN_DATE": format_utc_date(state.start_event.time)}
        self._tree = _expand_placeholders(trees, fixtures.tree, placeholder_values)
        override_entries = trees.list_entries(trees.get_entry(self._tree, OVERRIDES_DIRECTORY))
        self._overrides = sorted(
            (scope, tree) for name, tree in override_entries.items() if (scope := parse_override_name(name))
        )

    def select_files(self, job: Job) -> ArtifactVersion:
        """Return the files that `job` writes, by path. Raise `TaskError` if one of its output paths has none."""
        # An agent review has the id of its gate, followed by a space and a suffix.
        stage_name, _, item_name = job.task.partition(" ")[0].partition("/")
        override_trees = [
            tree
            for scope, tree in self._overrides
            if scope.stage == stage_name and scope.item in ("", item_name) and scope.first_round <= job.round
        ]
        files: ArtifactVersion = {}
        missing_paths = []
        for path in (path for binding in job.outputs.values() for path in binding.paths):
            output_files = self._read_default_files(path, job.outputs)
            for tree in override_trees:
                output_files |= self._read_files(tree, path)
            files |= output_files
            if not output_files:
                missing_paths.append(path)
        if missing_paths:
            raise TaskError(self._describe_missing_paths(missing_paths, job))
        return files

    def _describe_missing_paths(self, paths: list[str], job: Job) -> str:
        expected_paths = ", ".join(f"{self._directory}/{path.removeprefix(WHOLE_TREE_PATH)}" for path in paths)
        templates = " ".join(template for binding in job.outputs.values() for template in binding.artifact.paths)
        hints = "".join(
            f" (write RUN_{name.upper()} for the run's {name})" for name in ("id", "date") if f"run.{name}" in templates
        )
        return f"there is no fixture at {expected_paths}{hints}; add it, then start a new run"

    def _read_files(self, tree: TreeEntry, path: str) -> ArtifactVersion:
        entry = self._trees.get_entry(tree, path)
        return dict(self._trees.iter_files(entry, path)) if is_directory_entry(entry) == path.endswith("/") else {}

    def _read_default_files(self, path: str, own_artifacts: Mapping[str, object]) -> ArtifactVersion:
        """Return the default fixtures for `path`. A directory omits those of the other outputs that are inside it."""
        files = self._read_files(self._tree, path)
        if not path.endswith("/"):
            return files
        templates = [f"{OVERRIDES_DIRECTORY}/", *self._verdict_paths] + [
            template
            for stage in self.workflow.stages.values()
            for name in stage.outputs
            if name not in own_artifacts
            for template in self.workflow.artifacts[name].paths
        ]
        patterns = [pattern for pattern in map(_compile_path_template, set(templates)) if not pattern.fullmatch(path)]
        return {
            file_path: entry
            for file_path, entry in files.items()
            if not any(pattern.fullmatch(file_path) for pattern in patterns)
        }


def _expand_placeholders(trees: TreeStore, tree: TreeEntry, values: Mapping[str, str]) -> TreeEntry:
    """Return `tree` with the keys of `values` replaced in its paths. A file that has the resulting path is kept."""
    files = dict(trees.iter_files(tree))
    expanded_files = {re.sub("|".join(values), lambda match: values[match[0]], path): files[path] for path in files}
    return trees.edit_tree("", expanded_files | {path: files[path] for path in files.keys() & expanded_files.keys()})


def _compile_path_template(template: str) -> re.Pattern[str]:
    """Return a pattern for the paths that `template` can render as or, for a directory, that are inside it."""
    # Only an item, which can be a file of the base, usually renders as several components.
    wildcard = ".+" if re.search(r"\{\{[^}]*\bitem\b", template) else "[^/]+"
    pattern = wildcard.join(map(re.escape, _TEMPLATE_PATTERN.split(template.removeprefix(WHOLE_TREE_PATH))))
    return re.compile(pattern + ".*" * template.endswith("/"))
