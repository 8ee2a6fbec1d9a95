"""One module for each kind of stage. `run(work)` fills `work.out` and returns its summary."""
