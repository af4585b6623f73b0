"""`zoo graph`."""

from contextlib import suppress

import click

from gitflow_zoo.api import Zoo
from gitflow_zoo.cli import completion, console
from gitflow_zoo.core.branch_names import RUN_ID_PATTERN
from gitflow_zoo.errors import Refused
from gitflow_zoo.views import mermaid


@click.command()
@click.argument(
    "name",
    metavar="SPEC|RUN",
    shell_complete=lambda *args: completion.complete_run_ids(*args) or completion.complete_spec_names(*args),
)
def graph(name: str) -> None:
    """Print a Mermaid flowchart of a spec, or of a run with its progress.

    If a run here and a spec share the name, the run is drawn; give the spec's path for the spec.
    At most 100 stages are drawn.
    """
    with Zoo() as zoo:
        console.print_stdout(_render_diagram(zoo, name))


def _render_diagram(zoo: Zoo, name: str) -> str:
    """Render the diagram of `name`, looked up as a local run, then as a spec, then as a run on the remote."""
    with suppress(Refused):
        zoo.read(name, fetch=False)
        return mermaid.render_run_diagram(zoo.read(name))
    try:
        zoo.resolve_spec_path(name)
    except Refused:
        # Query the remote last, because it is the only lookup that needs the network.
        if RUN_ID_PATTERN.fullmatch(name) and zoo.exists(name):
            return mermaid.render_run_diagram(zoo.read(name, fetch=False))
        raise
    return mermaid.render_spec_diagram(zoo.load(name))
