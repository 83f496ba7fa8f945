"""What the suites share: the contenders, the work that they do, and the timing."""
