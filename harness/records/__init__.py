"""Every stored shape: a run's record, its trace and its result."""
