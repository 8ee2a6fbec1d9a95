"""Write the files of the project's own checkout that are made from the code. `make rendered` runs this."""

from pathlib import Path

from detection.base.documents import parse_yaml
from detection.base.files import write_text
from flows.workspace.dvc_file import DvcFile, Shape
from flows.workspace.presets import preset_text
from flows.workspace.schema import settings_page
from tasks.params import parse_params


def rendered_files() -> dict[str, str]:
    text = preset_text("demo")
    shape = Shape.of(parse_params(parse_yaml(text, "params.yaml")))
    return {"params.yaml": text, "dvc.yaml": DvcFile().rendered(shape), "docs/settings.md": settings_page()}


if __name__ == "__main__":
    for name, content in rendered_files().items():
        write_text(Path(name), content)
