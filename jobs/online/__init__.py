"""Learning in an environment: from nothing, or going on from a run that learned offline."""
