"""A real Strands agent for a car dealer, driven by a scripted model, and two weeks of its traffic."""
