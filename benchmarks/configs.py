"""How right and how fast the config rebuild is. Prints Markdown, and writes build/bench-configs.json."""

import json
import math
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy

from benchmarks.corpus import CORPUS, DECIDED_BY_SHAPES, MODES, UNDECIDED, lay_out_target, read, score

COMMAND = Path(sys.executable).with_name("dflash-deploy")
HEADLINE = CORPUS / "qwen3.6-27b"


def accuracy():
    columns = {}
    for mode in MODES:
        scores = []
        for about in sorted(CORPUS.glob("*/about.json")):
            with tempfile.TemporaryDirectory() as scratch:
                scores.append(score(about.parent, mode, Path(scratch)))

        def hits(names, scores=scores):
            results = [each.right[name] for each in scores for name in names if name in each.right]
            return f"{sum(results)}/{len(results)}"

        columns[mode] = {
            "all fields that shapes or the target decide": hits(DECIDED_BY_SHAPES),
            **{f"`{name}`": hits([name]) for name in UNDECIDED},
            "stopped to ask for the mask id": sum(each.asked_for_mask for each in scores),
            "decided by shapes, yet marked as guessed": sum(len(each.needless_guesses) for each in scores),
            "**wrong, and not marked as guessed**": sum(len(each.silently_wrong) for each in scores),
        }
    return columns


def write_headline_sized_drafter(path):
    """Write Qwen3.6-27B's drafter with other values and so, by its metadata, another size: nothing to hash."""
    header, end = {"__metadata__": {"note": "random values in the shapes of a published drafter"}}, 0
    for name, tensor in read(HEADLINE, "tensors").items():
        start, end = end, end + 2 * math.prod(tensor["shape"])
        header[name] = {**tensor, "data_offsets": [start, end]}
    text = json.dumps(header).encode()
    values = numpy.random.default_rng(0).normal(0, 0.02, 1 << 22).astype(numpy.float32)
    bfloat16 = (values.view(numpy.uint32) >> 16).astype(numpy.uint16).tobytes()
    with path.open("wb") as file:
        file.write(len(text).to_bytes(8, "little") + text)
        for start in range(0, end, len(bfloat16)):
            file.write(bfloat16[: end - start])


def seconds(command, runs):
    def once():
        began = time.perf_counter()
        subprocess.run(command, check=True, capture_output=True)
        return time.perf_counter() - began

    return round(statistics.median(once() for _ in range(runs)), 2)


def speed():
    with tempfile.TemporaryDirectory() as name:
        drafter, target = Path(name, "drafter.safetensors"), lay_out_target(HEADLINE, Path(name, "target"))
        write_headline_sized_drafter(drafter)
        opening = "import sys, safetensors; safetensors.safe_open(sys.argv[1], 'numpy').keys()"
        figures = {
            "`dflash-deploy config`, s": seconds([COMMAND, "config", drafter, "--target", target], 7),
            "`dflash-deploy check`, s": seconds([COMMAND, "check", drafter], 3),
            "`dflash-deploy --help`, s": seconds([COMMAND, "--help"], 7),
            "peak memory of any, MB": resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss // 1000,
        }
        return {
            **figures,
            "baseline: opening it with `safetensors`, s": seconds([sys.executable, "-c", opening, drafter], 7),
            "baseline: `sha256sum`, s": seconds(["sha256sum", drafter], 3),
        }


def print_table(title, columns):
    print(f"| {title} | {' | '.join(columns)} |\n|{'---|' * (len(columns) + 1)}")
    for row in next(iter(columns.values())):
        print(f"| {row} | {' | '.join(str(column[row]) for column in columns.values())} |")
    print()


def main():
    if not CORPUS.is_dir():
        print(f"The config benchmark is skipped: it needs the published configs in {CORPUS}.", file=sys.stderr)
        return
    results = {"Field": accuracy(), "On a 3.5 GB drafter": {"measured": speed()}}
    for title, columns in results.items():
        print_table(title, columns)
    Path("build").mkdir(exist_ok=True)
    Path("build/bench-configs.json").write_text(json.dumps(results, indent=2))
