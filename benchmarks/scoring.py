"""Strands spans to stored scores with three code checks, beside strands-agents-evals.

python -m benchmarks.scoring [--spans N] [--repeats N] [--no-peer]
"""

import argparse
import json
import os
import tempfile
from pathlib import Path
from statistics import median

from benchmarks.measure import run
from eval_pipeline import Lake


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--spans", type=int, default=200_000)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--no-peer", action="store_true")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        size = run("benchmarks.strands_traces", folder, options.spans)
        print(f"{size['spans']:,} spans, {size['sessions']:,} sessions, {size['bytes'] / 1e6:,.0f} MB of OTLP/JSON")
        os.sync()  # so that writing the input back to disk does not fall in the first run
        ours, peer = [], []
        for repeat in range(options.repeats):  # in turns, so that a slow minute hits both
            ours.append(run("benchmarks.scoring_ours", folder / "arrival.jsonl", folder / f"lake-{repeat}"))
            if not options.no_peer:
                peer.append(run("benchmarks.scoring_peer", folder / "grouped.jsonl", folder / "peer.json"))

        print(f"{'median of ' + str(options.repeats):28} {'CPU s':>8} {'wall s':>8} {'peak MB':>8} {'start-up s':>11}")
        for name, runs in (("eval-pipeline", ours), ("strands-agents-evals, tuned", peer)):
            if runs:
                cpu, wall, memory, start = (
                    median(r[key] for r in runs) for key in ("cpu", "wall", "megabytes", "start_up")
                )
                print(f"{name:28} {cpu:8.2f} {wall:8.2f} {memory:8.0f} {start:11.2f}")
        if peer:
            stored = Lake(folder / "lake-0").rows("select session_id, evaluator, score from scores")
            theirs = json.loads((folder / "peer.json").read_text())
            if sorted(list(row.values()) for row in stored) != sorted(theirs):
                raise SystemExit("The scores differ from the peer's.")
            ratio = median(r["cpu"] for r in peer) / median(r["cpu"] for r in ours)
            print(f"All {len(stored):,} scores are the same. The peer takes {ratio:.2f} times the CPU.")


if __name__ == "__main__":
    main()
