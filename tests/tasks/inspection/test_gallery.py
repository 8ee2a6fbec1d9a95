"""The gallery in a real browser."""

import os
import re
import shutil
import subprocess
from dataclasses import replace

import pytest
from samples import square

from detection.data.record import Box, Category
from detection.data.shards import Header, shard_path, write_shard
from flows.cli import main

NAMES = ["<script>document.title='ran'</script>", "=SUM(1)", "rare"]
CHOOSE_RARE = """<script>
const select = document.querySelector("select[name=class]");
select.value = [...select.options].find(option => option.text == "rare").value;
select.dispatchEvent(new Event("change", {bubbles: true}));
addEventListener("load", () => document.body.dataset.seen = [
  [...document.querySelectorAll("article")].filter(card => card.offsetHeight).length,
  [...document.images].every(image => image.naturalWidth),
  document.documentElement.scrollWidth <= innerWidth,
]);
</script>"""


@pytest.fixture(scope="module")
def page(tmp_path_factory):
    folder, (record, image) = tmp_path_factory.mktemp("gallery"), square("a", 0)
    rows = [(replace(record, id=str(at), boxes=(Box(at % 2 if at else 2, (1, 1, 9, 9)),)), image) for at in range(1000)]
    write_shard(shard_path(folder, "train", 0), Header(tuple(map(Category, NAMES)), "coco"), rows)
    assert main(["inspect", str(folder), "--html", str(folder / "page.html")]) == 0
    return folder / "page.html"


def test_a_large_set_is_sampled_with_its_rarest_class(page):
    text = page.read_text()
    assert text.count("<article") == 300 and "sample of 300 from 1000" in text and 'title="rare"' in text


@pytest.mark.parametrize("width", [1300, 500])
def test_filters_work_offline_and_names_stay_text(page, width, tmp_path):
    browser = os.environ.get("GEODIFFUSION_TEST_BROWSER") or shutil.which("chromium")
    if not browser:
        pytest.skip("chromium is not installed")
    (tmp_path / "page.html").write_text(page.read_text().replace("</body>", f"{CHOOSE_RARE}</body>"))
    quiet = ["--no-first-run", "--disable-background-networking", "--disable-component-update", "--disable-sync"]
    offline = ["--host-resolver-rules=MAP * ~NOTFOUND", "--no-proxy-server", f"--user-data-dir={tmp_path / 'profile'}"]
    words = [browser, "--headless", "--no-sandbox", "--disable-gpu", *quiet, *offline, f"--window-size={width},800"]
    dom = subprocess.run(
        [*words, "--dump-dom", (tmp_path / "page.html").as_uri()], capture_output=True, text=True, timeout=120
    ).stdout
    assert re.search(r'data-seen="(.*?)"', dom)[1] == "1,true,true"
    assert "<title>Shards" in dom and "&lt;script&gt;" in dom and ">1 shown<" in dom
