"""The command line, workspaces and the Prefect flow. Only this package imports Prefect or DVC."""
