"""Running a sampler on a model: chains, threads, progress and interruption."""
