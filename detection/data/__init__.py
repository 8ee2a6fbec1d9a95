"""The labelled-image record, Parquet shards, dataset formats, budgets and mixes."""
