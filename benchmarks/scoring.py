"""Strands spans to stored scores with three code checks, beside strands-agents-evals.

python -m benchmarks.scoring [--spans N] [--repeats N] [--no-peer]
"""

import argparse
import json
import os
import tempfile
from pathlib import Path
from statistics import median

from benchmarks.measure import at_least, run, table
from eval_pipeline import Lake


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--spans", type=int, default=200_000)
    parser.add_argument("--repeats", type=int, default=1)
    parser.add_argument("--no-peer", action="store_true")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        size = run("benchmarks.strands_traces", folder, options.spans)
        os.sync()  # so that writing the input back to disk does not fall in the first run
        ours, peer = [], []
        for repeat in range(options.repeats):  # in turns, so that a slow minute hits both
            ours.append(run("benchmarks.scoring_ours", folder / "arrival.jsonl", folder / f"lake-{repeat}"))
            if not options.no_peer:
                peer.append(run("benchmarks.scoring_peer", folder / "grouped.jsonl", folder / "peer.json"))

        if peer:
            stored = Lake(folder / "lake-0").rows("select session_id, evaluator, score from scores")
            if sorted(list(row.values()) for row in stored) != sorted(json.loads((folder / "peer.json").read_text())):
                raise SystemExit("The scores differ from the peer's.")
    rows = [("eval-pipeline", *_figures(ours), "", "")]
    if peer:
        ratio = median(each["cpu"] for each in peer) / median(each["cpu"] for each in ours)
        rows.append(("The peer, tuned", *_figures(peer), f"{ratio:.1f}", at_least(ratio, 5)))
    work = f"{size['spans']:,} spans, {size['sessions']:,} sessions, {size['bytes'] / 1e6:,.0f} MB"
    table((work, "CPU", "Wall", "Peak memory", "Times our CPU", "Goal"), rows)


def _figures(runs: list[dict[str, float]]) -> tuple[str, str, str]:
    cpu, wall, memory = (median(each[key] for each in runs) for key in ("cpu", "wall", "megabytes"))
    return f"{cpu:.1f} s", f"{wall:.1f} s", f"{memory:,.0f} MB"


if __name__ == "__main__":
    main()
