"""Reading the results of a run, and ranking its rows."""
