"""A chat with no id is named after its messages. When its file shows that it went on, the shorter one must go."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property

import pyarrow as pa
import pyarrow.compute as pc

from eval_pipeline.lake.store import Store
from eval_pipeline.stages.intake import Receipt
from eval_pipeline.stages.receipts import trace_ids_in
from eval_pipeline.traces.chat import TRACE_PREFIX, earlier_states
from eval_pipeline.traces.dialects.chat import CHAT_SCOPE
from eval_pipeline.traces.span import Batch, Span


class GrownChats:
    def __init__(self, store: Store, source: str, changed: Sequence[Receipt]) -> None:
        """`changed` are the earlier receipts of the files that are read again."""
        self._store, self._source, self._changed = store, source, changed
        self._openings: set[str] = set()
        self._present: set[str] = set()

    @property
    def outgrown(self) -> set[str]:
        """The traces of stored chats that are now only the opening of another."""
        return self._openings - self._present

    def watching(self, batches: Iterable[Batch]) -> Iterator[Batch]:
        for batch in batches:
            for span in batch if self._changed else ():
                if isinstance(span, Span) and span.scope == CHAT_SCOPE:
                    self._present.add(span.trace_id)
                    if span.trace_id not in self._before:
                        self._openings.update(earlier_states(span, self._before))
            yield batch

    @cached_property
    def _before(self) -> set[str]:
        trace_ids = pa.chunked_array(trace_ids_in(self._store, self._source, self._changed), pa.string())
        return set(trace_ids.filter(pc.starts_with(trace_ids, TRACE_PREFIX)).to_pylist())
