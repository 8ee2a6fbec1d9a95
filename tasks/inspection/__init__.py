"""Look at what a stage made, and hand it on."""
