import os
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
from filelock import FileLock
from hypothesis import settings

import ced
from ced.audio.files import read_audio
from ced.support.environment import samples_dir

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

# A test is `extended` if it lies under one of these paths or uses one of these fixtures.
EXTENDED_PATHS = ["frameworks", "frontend", "released/test_released_page.py", "serving/test_ray.py"]
EXTENDED_FIXTURES = {"desktop", "sound_system", "speech_dir"}


@pytest.hookimpl(tryfirst=True)  # before `-m` selects by marker
def pytest_collection_modifyitems(items):
    paths = {Path(__file__).parent / path for path in EXTENDED_PATHS}
    for item in items:
        if paths & {item.path, *item.path.parents} or EXTENDED_FIXTURES & set(item.fixturenames):
            item.add_marker(pytest.mark.extended)


def pytest_terminal_summary(terminalreporter, config):
    """Makes `--durations` list the slowest files too, since many quick tests can outweigh a slow one."""
    if not (count := config.getoption("durations")):
        return
    seconds = Counter()
    for reports in terminalreporter.stats.values():
        for report in reports:
            if isinstance(report, pytest.TestReport):
                seconds[report.fspath] += report.duration
    terminalreporter.write_sep("=", f"slowest {count} files, of {seconds.total():.0f} s in all")
    for file, total in seconds.most_common(count):
        terminalreporter.write_line(f"{total:6.1f}s {file}")


@pytest.fixture(scope="session", autouse=True)
def weights_store(tmp_path_factory):
    """The run and its child processes share one cache of packed weights, separate from the user's own."""
    own = tmp_path_factory.getbasetemp()
    os.environ["CED_CACHE_DIR"] = str((own.parent if "PYTEST_XDIST_WORKER" in os.environ else own) / "cache")


class Sample(NamedTuple):
    path: Path
    samples: np.ndarray  # float32 at 16 kHz
    text: str


def read_sample(name):
    path = samples_dir() / f"{name}.wav"
    samples = read_audio(path)
    samples.flags.writeable = False  # every test shares this array
    return Sample(path, samples, path.with_suffix(".txt").read_text(encoding="utf-8").strip())


@pytest.fixture(scope="session")
def tiny():
    return ced.load("tiny", device="cpu", threads=1)


@pytest.fixture(scope="session")
def speaker_model_file():
    """Exported once and kept between runs, because the export downloads 81 MB."""
    path = Path(__file__).resolve().parents[1] / ".pytest_cache" / "campplus.onnx"
    path.parent.mkdir(exist_ok=True)
    with FileLock(path.with_suffix(".lock")):
        if not path.exists():
            from speaker_model import export

            export(unfinished := path.with_suffix(".part.onnx"))
            unfinished.rename(path)
    return path


@pytest.fixture(scope="session")
def tiny_with_speakers(speaker_model_file):
    return ced.load("tiny", device="cpu", threads=1, speaker_model=speaker_model_file)


@pytest.fixture(scope="session")
def clips():
    """Every bundled sample, by its name."""
    return {path.stem: read_sample(path.stem) for path in sorted(samples_dir().glob("*.wav"))}


@pytest.fixture(scope="session")
def sample(clips):
    """Two sentences with a pause between them."""
    return clips["demo"]


@pytest.fixture(scope="module")
def sound_system():
    from sound import private_sound_system

    with private_sound_system() as environment:
        yield environment


@pytest.fixture(scope="session")
def speech_dir():
    """Real speech with its manifests, which is not part of the repository."""
    default = Path(__file__).resolve().parents[2] / "shared" / "speech"
    folder = Path(os.environ.get("CED_TEST_SPEECH", default))
    if not folder.is_dir():
        pytest.skip("no real speech: set CED_TEST_SPEECH to a folder of manifests")
    return folder
