import subprocess

import pytest

from detection.base.errors import InputError
from flows.cli import main
from flows.workspace.home import only_run


def test_a_second_run_is_turned_away(tmp_path):
    with only_run(tmp_path), pytest.raises(InputError, match="another run"), only_run(tmp_path):
        pass


def test_init_commits_a_workspace_that_reports_no_usage(tmp_path, monkeypatch):
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "nobody"))
    assert main(["init", str(tmp_path / "w"), "--preset", "smoke"]) == 0
    config = subprocess.run(["git", "show", "HEAD:.dvc/config"], cwd=tmp_path / "w", capture_output=True, text=True)
    assert "analytics = false" in config.stdout.lower() and "check_update = false" in config.stdout.lower()
