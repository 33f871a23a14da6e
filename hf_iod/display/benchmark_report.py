"""What a benchmark leaves in its folder."""

import csv
import json

from hf_iod.display.tables import tasks_table
from hf_iod.experiments.results import Results
from hf_iod.media.output_files import OutputFolder

SETTINGS, BATCH = "settings.yaml", "batch.png"
RESULTS, _TABLE, _CSV, _PLOT = FILES = "results.json", "results.txt", "matrix.csv", "matrix.png"


def write_results(results: Results, out: OutputFolder) -> None:
    from hf_iod.display.plots import ap_matrix  # slow to import

    out.write_text(RESULTS, json.dumps(results, indent=1))
    out.write_text(_TABLE, "\n".join([tasks_table(results), "", *results["notes"], ""]))
    tasks = results["tasks"]
    classes = list(dict.fromkeys(name for task in tasks for name in task["per_class"]))
    summary = ["old", "new", "map50", "forgetting"]
    with out.writing(_CSV) as path, path.open("w", newline="", encoding="utf-8-sig") as file:
        writer = csv.writer(file)
        writer.writerow(["after", *map(_cell, classes), "old", "new", "all", "forgetting"])
        for task in tasks:
            values = [*map(task["per_class"].get, classes), *map(task.get, summary)]
            writer.writerow([task["revision"], *("" if v is None else f"{v:.2f}" for v in values)])
    with out.writing(_PLOT) as path:
        ap_matrix([task["per_class"] for task in tasks], classes).savefig(path)


def _cell(text: str) -> str:
    """A spreadsheet would run a name such as =A1 as a formula."""
    return f"'{text}" if text.startswith(("=", "+", "-", "@")) else text
