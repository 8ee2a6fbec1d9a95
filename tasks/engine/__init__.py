"""How a stage runs: its context, scratch folder, stamps, signals and progress."""
