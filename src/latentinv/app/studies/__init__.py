"""What a job can do. A study takes the `Job` and its own settings, and returns metrics."""
