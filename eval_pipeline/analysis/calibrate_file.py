"""A judge against people, from a table with a column for each."""

from typing import Any

from eval_pipeline.analysis.agreement import FAIL, PASS, Calibration, Pair, calibration, correct
from eval_pipeline.errors import InputError
from eval_pipeline.plain_text import some
from eval_pipeline.tabular import Sheet, is_blank, to_bool, to_number

MAX_ANSWERS = 20


def calibrate_table(sheet: Sheet, human: str, judge: str, pass_at: float | None = None) -> Calibration:
    """A number passes from `pass_at` up. Rows with a verdict but no label are those that the corrected rate is for."""
    human, judge = sheet.require(human), sheet.require(judge)
    if human == judge:
        raise InputError(f"The human's and the judge's column are both '{human}'.")
    rows = [(row, _given(row.values.get(human)), _given(row.values.get(judge))) for row in sheet.rows]
    by_human, by_judge = _spellings([{row[at] for row in rows} - {None} for at in (1, 2)], pass_at)
    for row, said, judged in rows:
        for value, answers in ((said, by_human), (judged, by_judge)):
            # A stray word among scores, or a spreadsheet's error, would otherwise count as a disagreement.
            if value and answers[value] not in (PASS, FAIL) and (pass_at is not None or value.startswith("#")):
                raise InputError(
                    f"{row.location}: {value[:60]!r} is neither a number nor a verdict. Correct or clear it."
                )
    verdicts = [by_judge[judged] for _, _, judged in rows if judged is not None]
    pairs = [
        Pair(by_human[said], by_judge[judged], row.location, {"location": row.location})
        for row, said, judged in rows
        if said is not None and judged is not None
    ]
    if not pairs:
        raise InputError(f"No row of {sheet.name} has both a '{human}' and a '{judge}'.")
    _require_one_scale(sheet.name, human, judge, pairs)

    correction, warnings = None, []
    if unjudged := [row.location for row, said, judged in rows if said is not None and judged is None]:
        warnings.append(f"Left out, as they have a label but no verdict: {some(unjudged)}.")
    if len(verdicts) > len(pairs) and {*verdicts, *(pair.human for pair in pairs)} <= {PASS, FAIL}:
        correction = correct(pairs, len(verdicts), verdicts.count(PASS), len(verdicts))
    return calibration((judge, None, None), pairs, correction, warnings)


def _given(value: Any) -> str | None:
    return None if is_blank(value) else " ".join(str(value).casefold().split())


def _spellings(columns: list[set[Any]], pass_at: float | None) -> list[dict[str, str]]:
    """For each column, one spelling for the answers that mean the same."""
    numbers = [{value: number for value in column if (number := to_number(value)) is not None} for column in columns]
    binary = [set(column.values()) <= {0, 1} for column in numbers]

    def answer(value: str, at: int) -> str:
        if (number := numbers[at].get(value)) is None:
            return {True: PASS, False: FAIL, None: value}[to_bool(value)]
        if pass_at is not None and not binary[at]:
            return PASS if number >= pass_at else FAIL
        # Beside a 2, as in a choice between two answers, a 1 is no pass.
        return (PASS if number else FAIL) if all(binary) or pass_at is not None else f"{number:g}"

    return [{value: answer(value, at) for value in column} for at, column in enumerate(columns)]


def _require_one_scale(file: str, human: str, judge: str, pairs: list[Pair]) -> None:
    said, judged = {pair.human for pair in pairs}, {pair.judge for pair in pairs}
    on_a_scale = [any(to_number(each) not in (None, 0, 1) for each in side) for side in (said, judged)]
    pass_or_fail = [side <= {PASS, FAIL} or side == {"0", "1"} for side in (said, judged)]
    mixed = (on_a_scale[0] and pass_or_fail[1]) or (on_a_scale[1] and pass_or_fail[0])
    if mixed or len(said | judged) > MAX_ANSWERS or (said.isdisjoint(judged) and len(said | judged) > 2):
        raise InputError(
            f"{file}: '{human}' ({some(sorted(each[:20] for each in said))}) and '{judge}' "
            f"({some(sorted(each[:20] for each in judged))}) are not on one scale of up to {MAX_ANSWERS} answers. "
            "For scores, say which number passes with --pass-at."
        )
