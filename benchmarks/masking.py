"""What masking adds to reading a file of Strands spans and storing it, in CPU seconds.

python -m benchmarks.masking [--spans 30000]
"""

import argparse
import tempfile
import time
from pathlib import Path

from benchmarks.measure import run, table
from eval_pipeline.lake.store import Store
from eval_pipeline.privacy.policy import Policy
from eval_pipeline.privacy.settings import RedactSettings
from eval_pipeline.stages.garbage import rare_collections
from eval_pipeline.stages.staging import Staging, store_staged
from eval_pipeline.traces.formats import read_spans

SETTINGS = {
    "Nothing masked": dict.fromkeys(("email", "phone", "card", "credentials"), False),
    "Credentials (the default)": False,
    "`redact: true`": True,
    "With a pattern too": {"patterns": [r"\bM-\d{6}\b"]},
}
# What is put into the system prompt, which every model call repeats.
PROMPTS = {
    "As recorded": b"",
    "The prompt mentions passwords": b"Never ask for a password, secret or API key. See https://shop.example/help. ",
    "The prompt holds an address": b"Write to help@shop.example. ",
}


@rare_collections()
def store(traces: Path, settings: object) -> float:
    with tempfile.TemporaryDirectory() as folder, traces.open("rb") as file:
        lake = Store(folder, Policy(RedactSettings.model_validate(settings)))
        began = time.process_time()
        with Staging(lake) as staging:
            for batch in read_spans(file):
                staging.add("benchmark", list(batch))
            store_staged(lake, [staging], (), reread=False)
        return time.process_time() - began


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--spans", type=int, default=30_000)
    parser.add_argument("--repeats", type=int, default=2, help="The quickest counts.")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        n_spans, rows = run("benchmarks.strands_traces", name, options.spans)["spans"], []
        for what, words in PROMPTS.items():
            traces = Path(name, "traces.jsonl")
            with Path(name, "arrival.jsonl").open("rb") as lines, traces.open("wb") as file:
                file.writelines(line.replace(b"You help ", words + b"You help ") for line in lines)
            seconds = [min(store(traces, each) for _ in range(options.repeats)) for each in SETTINGS.values()]
            rows.append((what, *(f"{each:.1f} s" for each in seconds)))
    table((f"CPU to read and store {n_spans:,} spans", *SETTINGS), rows)


if __name__ == "__main__":
    main()
