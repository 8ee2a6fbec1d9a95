"""Running what is stale, through Prefect and DVC."""
