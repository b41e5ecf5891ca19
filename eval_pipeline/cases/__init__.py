"""The Case, with its faults and goals, and the files that it comes from."""
