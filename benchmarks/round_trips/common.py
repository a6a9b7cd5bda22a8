"""What the round trips of masks and of boxes share."""

import json
from pathlib import Path

from tracks.catalog.definitions import Definition
from tracks.catalog.prepare import SOURCES, prepare


def prepared(source: Path, track: str, layout: str, labels=(), **options):
    """The task, and its cases by their names in the export."""
    definition = Definition(id="trip", track=track, layout=layout, labels=labels, options=options)
    task = prepare(definition, source, source.with_name("task")).task
    names = json.loads((task.root / SOURCES).read_text())["cases"]
    return task, {names[case.id]: case for case in task.cases()}
