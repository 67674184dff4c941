"""`make bench`: prints Markdown, and writes JSON under build/. Name parts to run only those."""

import json
import sys
from pathlib import Path

from benchmarks import calibrating, configs, copying, real_outage, rolling, tuning
from tests.support.lab import why_unavailable

PARTS = {part.__name__: part for file in (real_outage, rolling, copying, calibrating, tuning) for part in file.PARTS}
VERDICTS = {True: "yes", False: "**no**", None: ""}


def main(names):
    if unknown := set(names) - {"configs", *PARTS}:
        sys.exit(f"There is no part named {unknown.pop()}. Choose from: configs {' '.join(PARTS)}")
    if not names or "configs" in names:
        configs.main()
    chosen = [part for name, part in PARTS.items() if not names or name in names]
    if set(chosen) - set(calibrating.PARTS) and (reason := why_unavailable()):
        sys.exit(f"The fleet's benchmarks cannot run: {reason}.")
    rows = []
    for part in chosen:
        print("" if rows else "| Measure | Ours | Baseline | Target | Met |\n|---|---|---|---|---|\n", end="")
        for row in part():
            cells = (row["measure"], row["ours"], f"{row['baseline']}: {row['against']}", row["target"])
            print(f"| {' | '.join(map(str, cells))} | {VERDICTS[row['met']]} |", flush=True)
            rows.append(row)
        Path("build").mkdir(exist_ok=True)
        Path("build/bench-fleet.json").write_text(json.dumps(rows, indent=2))


main(sys.argv[1:])
