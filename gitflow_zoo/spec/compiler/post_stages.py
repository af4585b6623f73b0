"""Validation of the stages that post on the forge, and the properties that their inputs derive from them."""

from msgspec.structs import replace

from gitflow_zoo.spec.compiler.declarations import SpecDeclarations
from gitflow_zoo.spec.diagnostics import quote_value
from gitflow_zoo.spec.model import Post, Stage
from gitflow_zoo.spec.parsing.mapping_types import ParsedSection
lazy from gitflow_zoo.spec.post_content import build_post_schema

MAX_LABEL_CHARS = 50

_POST_TYPES_BY_KEY = {"allow": ("labels",), "max": ("labels", "issues"), "target": ("comment", "labels")}


def check_post_stages(stages: dict[str, Stage], declarations: SpecDeclarations) -> None:
    """Report each `post` stage among the resolved `stages` whose keys or input do not suit its type.

    Update `stages` with the artifact that each one posts, and `declarations` with that artifact's limits.
    """
    posted_names = set()
    for name, stage in stages.items():
        if not stage.post or (section := declarations.get_sections("stages")[name]).has_errors:
            continue
        _check_limit_keys(stage.post, section, declarations)
        if artifact_name := _select_posted_artifact(stage, section, declarations):
            post = replace(stage.post, artifact=artifact_name)
            # Markers on the forge make an interrupted post safe to repeat.
            stages[name] = replace(stage, post=post, idempotent=True)
            _constrain_artifact(post, section, declarations)
            posted_names.add(artifact_name)
    if posted_names:
        _set_default_delivery(posted_names, stages, declarations)


def _check_limit_keys(post: Post, section: ParsedSection, declarations: SpecDeclarations) -> None:
    report, defaults = declarations.report, declarations.root_section.get("defaults") or {}
    for key, post_types in _POST_TYPES_BY_KEY.items():
        if key == "max" and post.target:
            continue
        # A stage of a used spec has no value nodes, and was checked with that spec.
        if key in section.value_nodes and key not in defaults and post.type not in post_types:
            report.add_error(section.locate_key(key), f"`{key}` does not apply to `post: {post.type}`; remove it")
    if post.type != "labels":
        return
    if not post.allow:
        report.add_error(section.locate_value("post"), "`post: labels` needs `allow`; list the labels that it may set")
    for label in post.allow:
        if label.strip().casefold().partition(":")[0] == "zoo":
            problem = "is reserved for zoo's own issues and pull requests"
        elif not 0 < len(label) <= MAX_LABEL_CHARS or label != label.strip():
            problem = f"must have 1 to {MAX_LABEL_CHARS} characters, and no space at either end"
        else:
            continue
        report.add_error(section.locate_value("allow"), f"the label {quote_value(label)} {problem}; use another")


def _select_posted_artifact(stage: Stage, section: ParsedSection, declarations: SpecDeclarations) -> str | None:
    """Return the input that `stage` posts. Its other inputs are those that its expressions reference."""
    if "inputs" in section:
        names = stage.inputs[: len(set(section["inputs"]))]
    elif "depends_on" in section:
        names = tuple(name for name in stage.inputs if name not in stage.referenced_artifacts) or stage.inputs
    else:
        names = ()
    if len(names) != 1:
        found = ", ".join(map(quote_value, names[:5])) or "none"
        message = f"a `post` stage posts one artifact, but this one has {found}; name one in `inputs`"
    elif len(paths := declarations.artifacts[names[0]].paths) != 1 or paths[0].endswith("/"):
        message = f"a `post` stage posts a single file; give {quote_value(names[0])} the path of one"
    else:
        return names[0]
    declarations.report.add_error(section.locate_value("inputs"), message)
    return None


def _constrain_artifact(post: Post, section: ParsedSection, declarations: SpecDeclarations) -> None:
    """Attach `post` to its artifact, so that every writer's output is validated against it."""
    artifact = declarations.artifacts[post.artifact]
    if post.type == "comment":
        if artifact.schema is not None or artifact.paths[0].lower().endswith(".json"):
            message = f"`post: comment` needs Markdown, but {quote_value(post.artifact)} is structured data; "
            declarations.report.add_error(section.locate_value("post"), message + "post a `.md` file with no schema")
            return
    elif other_post := next((other for other in artifact.posts if other.type != post.type), None):
        message = f"{quote_value(post.artifact)} is also posted as `{other_post.type}`; give each type its own artifact"
        declarations.report.add_error(section.locate_value("post"), message)
        return
    declarations.artifacts[post.artifact] = replace(
        artifact,
        posts=tuple(dict.fromkeys((*artifact.posts, post))),
        schema=build_post_schema(post) if artifact.schema is None else artifact.schema,
    )


def _set_default_delivery(posted_names: set[str], stages: dict[str, Stage], declarations: SpecDeclarations) -> None:
    """Set `deliver` where the spec does not: a posted artifact is delivered only if a delivered one is made from it."""
    artifacts, sections = declarations.artifacts, declarations.get_sections("artifacts")
    default_names = {name for name in posted_names if "deliver" not in sections[name]}
    for name in default_names:
        artifacts[name] = replace(artifacts[name], deliver=False)
    for stage in reversed(stages.values()):
        if stage.kind != "gate" and any(artifacts[output].deliver for output in stage.outputs):
            for name in default_names.intersection(stage.inputs):
                artifacts[name] = replace(artifacts[name], deliver=True)
