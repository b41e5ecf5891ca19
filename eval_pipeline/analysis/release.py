"""Finds the gate that a run is held to."""

from collections.abc import Mapping
from typing import Any

import msgspec

from eval_pipeline.analysis.gate import Decision, decide
from eval_pipeline.analysis.gate_settings import GateSettings
from eval_pipeline.config import Config
from eval_pipeline.errors import InputError, suggest
from eval_pipeline.lake.runs import RunFiles
from eval_pipeline.settings import validate


def decide_as_configured(
    config: Config, run: str, baseline: str | None, suite: str | None, changes: Mapping[str, Any]
) -> Decision:
    """By the suite's gate as it is configured now, or else as the run recorded it, with any `changes` to its keys."""
    lake = config.open_lake()
    record = RunFiles(lake.store, run).record()
    if suite is not None and suite not in config.suites:
        raise InputError(f"There is no suite '{suite}'. {suggest(suite, config.suites)}")
    own = config.suites.get(name := suite or record["suite"])
    if own and (suite or "gate" in own.model_fields_set):
        with config.using("suites", name, "gate"):
            gate = own.gate.model_dump(exclude_unset=True)
    else:
        gate = msgspec.json.decode(record["settings"] or "{}").get("gate") or {}
    given = {key: value for key, value in changes.items() if value is not None}
    if isinstance(gate.get("pass_hat_k"), dict) and isinstance(given.get("pass_hat_k"), str | float | int):
        given["pass_hat_k"] = gate["pass_hat_k"] | {"at_least": given["pass_hat_k"]}
    return decide(lake, run, validate(GateSettings, gate | given), baseline)
