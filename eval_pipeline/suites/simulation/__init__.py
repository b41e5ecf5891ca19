"""Cases that nobody wrote: generated ones, simulated users and tools, and injected faults."""
