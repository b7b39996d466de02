"""Sources of batches: the collector, the demonstrations and the policy queue."""
