"""The known dialects. A span is read by the first that recognises it."""

from eval_pipeline.traces.dialects.genai import GENAI
from eval_pipeline.traces.dialects.strands import STRANDS

DIALECTS = (STRANDS, GENAI)

# The attributes that can hold a session id, best first.
SESSION_ID_KEYS = tuple(dict.fromkeys(key for dialect in DIALECTS for key in dialect.session_id))
