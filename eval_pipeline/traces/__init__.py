"""From the bytes of a trace file to spans, and from spans to a Session."""
