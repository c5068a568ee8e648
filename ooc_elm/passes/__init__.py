"""One pass over the rows: the memory planner, the block loop and its tasks."""
