"""The judges that are shown images: those that the trace holds, and the case's. They need a model that can see."""

from dataclasses import replace

from eval_pipeline.cases.case import Case
from eval_pipeline.evaluators.base import EvaluatorType
from eval_pipeline.evaluators.expectations import note
from eval_pipeline.evaluators.judge import NO_YES, Criterion, asking
from eval_pipeline.evaluators.output_checks import Filled
from eval_pipeline.evaluators.rubric_judges import OUTPUT_RUBRIC
from eval_pipeline.evaluators.score import Answer, not_applicable, unknown
from eval_pipeline.evaluators.transcript import transcript_of
from eval_pipeline.images import load_image, picture
from eval_pipeline.traces.session import Session


def _seeing(criterion: Criterion, session: Session, case: Case | None, notes: list[str]) -> Answer:
    in_trace = [picture(image.data or b"") for turn in session.turns for image in turn.images]
    of_case = [load_image(source) for source in case.images] if case else []
    if not in_trace and not of_case:
        return not_applicable("There is no image.")
    added = tuple(each for each in of_case if each not in in_trace)
    if in_trace.count(None) > len(added):
        return unknown("The trace only refers to an image, which is never opened, or holds it in an unknown format.")
    reference = note("reference", case.of_turn(len(case.turns)).expected_output if case else None)
    return criterion(session, session, notes + reference, transcript_of(session, added))


def _image_judge(name: str, description: str, criterion: Criterion) -> EvaluatorType:
    def check(session: Session, case: Case | None) -> Answer:
        return _seeing(criterion, session, case, [])

    check.__name__, check.__doc__ = name, description
    return asking(criterion)(check)


multimodal_correctness = _image_judge(
    "multimodal_correctness",
    "The answer is right about the images.",
    Criterion(
        "session",
        """Answer the user's request from the images yourself, or take the reference if there is one. Does the \
agent's final answer agree, in every count, name, colour, position and piece of text that matters?""",
        NO_YES,
        unanswered="fail",
    ),
)

multimodal_faithfulness = _image_judge(
    "multimodal_faithfulness",
    "The answer claims nothing about the images that they do not show.",
    Criterion(
        "session",
        """Can all that the final answer says about the images be seen in them? Say no if it describes something \
that is not there, or states a guess as a fact. Leaving something out does not count.""",
        NO_YES,
        unanswered="not_applicable",
    ),
)

multimodal_instruction_following = _image_judge(
    "multimodal_instruction_following",
    "The answer does with the images what was asked, in the way that was asked.",
    Criterion(
        "session",
        """Does the final answer do all that was asked, about the right image or part of it, and in the format and \
length that were asked for? Whether it is right about the image does not count.""",
        NO_YES,
        unanswered="fail",
    ),
)

multimodal_overall_quality = _image_judge(
    "multimodal_overall_quality",
    "How well the answer serves someone who asked about these images.",
    Criterion(
        "session",
        """With the images before you, how well does the final answer serve the user?
useless: it is about something else, or wrong throughout
poor: it misreads something that matters
fair: right on the main point, with clear errors or gaps
good: right and usable, with a small flaw
excellent: right, whole and clear""",
        {"useless": 0.0, "poor": 0.25, "fair": 0.5, "good": 0.75, "excellent": 1.0},
        unanswered="fail",
    ),
)

_RUBRIC = replace(OUTPUT_RUBRIC, question=f"{OUTPUT_RUBRIC.question} Check what it says against the images.")


@asking(_RUBRIC, pass_at=0.75)
def multimodal_output(session: Session, case: Case | None, rubric: Filled) -> Answer:
    """The answer meets `rubric`, in the light of the images."""
    return _seeing(_RUBRIC, session, case, note("rubric", rubric))
