"""Attacks on a user's own agent, to find before a release which of its rules can be broken."""
