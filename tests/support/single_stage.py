"""Runs of a spec with one stage, `work`."""


def run_stage(project, command, output="./", *, input_path=None, run="r1", **stage_keys):
    """Run `command` with the artifact path `output`, and return its task. `input_path` may equal `output`."""
    artifacts, stage = {"out": output}, {"run": command, "outputs": ["out"], **stage_keys}
    if input_path:
        input_name = "out" if input_path == output else "source"
        artifacts[input_name], stage["inputs"] = input_path, [input_name]
    return project.run_spec({"artifacts": artifacts, "stages": {"work": stage}}, run=run).tasks["work"]


def list_changed_files(project, run="r1"):
    """Return the paths that differ between `main` and the main branch of `run`."""
    return project.run_git("diff", "-z", "--name-only", "--no-renames", "main", f"zoo/{run}/main").split("\0")[:-1]
