import subprocess
import sys
import zipfile
from pathlib import Path

from ced.support import resources

ROOT = Path(__file__).resolve().parents[2]


def test_the_wheel_carries_the_page_adapters_and_samples_inside_one_package(tmp_path):
    build = [sys.executable, "-m", "hatchling", "build", "--target", "wheel", "--directory", tmp_path]
    subprocess.run(build, cwd=ROOT, check=True, capture_output=True)
    [wheel] = tmp_path.glob("*.whl")
    assert wheel.stat().st_size < 80e6
    site = tmp_path.resolve() / "site"
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(site)
    assert [path.name for path in site.iterdir() if path.suffix != ".dist-info"] == ["ced"]

    script = (
        "from ced.support.resources import *; print(frontend_dir(), models_dir(), samples_dir(), sep='\\n')"
    )
    found = subprocess.run(
        [sys.executable, "-c", script], cwd=site, check=True, capture_output=True, text=True
    )
    installed = [Path(line) for line in found.stdout.splitlines()]
    assert installed == [site / "ced" / name for name in ("frontend", "models", "samples")]
    assert (installed[0] / "index.html").is_file() and (installed[2] / "demo.wav").is_file()
    in_checkout = (resources.frontend_dir(), resources.models_dir(), resources.samples_dir())
    for source, copy in zip(in_checkout, installed, strict=True):
        assert {path.relative_to(source) for path in source.rglob("[!.]*")} == {
            path.relative_to(copy) for path in copy.rglob("[!.]*")
        }
