import asyncio
import json
from dataclasses import replace

import pytest

from ced.benchmark import gpu
from ced.benchmark.load import percentiles_ms, search_capacity
from ced.cli.main import main
from ced.engine.pooled import PooledEngine


@pytest.fixture(autouse=True)
def short_measurements(monkeypatch):
    """The real sizes only make the figures steadier, and no test asserts a speed."""
    monkeypatch.setattr("ced.benchmark.cost._UNCACHED_WEIGHTS", 2_000_000)
    monkeypatch.setattr("ced.benchmark.cost._SECONDS_FOR_EACH_RATE", 0)
    monkeypatch.setattr("ced.benchmark.load.FLUSH_EVERY_SECONDS", 1)


def bench(*arguments, seconds):
    with pytest.raises(SystemExit) as ended:
        main(["bench", *arguments, "--model=tiny", "--language=en", f"--seconds={seconds}", "--device=cpu"])
    return ended.value.code or 0


def test_each_part_reports_its_figures(capsys, tmp_path, clips):
    parts = ["startup", "memory", "flush", "paced", "overload", "cost", "matrix"]
    flags = [f"--audio={clips['word'].path}", "--streams=1", f"--json={tmp_path / 'bench.json'}"]
    code, text = bench(*parts, *flags, seconds=1.1), capsys.readouterr().out
    report = json.loads((tmp_path / "bench.json").read_text())
    assert (code, report["version"]) == (0, 1)
    assert [line.split()[0] for line in text.splitlines() if line[0] != " "] == parts
    assert report["flush"]["count"] == 1
    assert report["paced"]["commit_delay"]["count"] > 0
    assert report["overload"]["streams"] == 3 and report["overload"]["commit_delay"]["count"] > 0
    cost = report["cost"]
    assert sum(cost["cpu_by_stage"].values()) == pytest.approx(cost["cpu_per_audio_second"], abs=0.001)
    for stage in report["matrix"]["stages"].values():
        assert stage["gflop_per_audio_second"] > 0 and stage["weights_gb_per_second"] > 0
        assert stage["share_of_time_in_products"] + stage["share_of_time_in_attention"] < 1
        assert stage["share_of_time_in_products"] > 0 and stage["share_of_time_in_attention"] > 0


def test_the_reference_has_a_profile_too(tmp_path):
    assert bench("matrix", "--precision", "fp32", "--json", str(tmp_path / "bench.json"), seconds=1) == 0
    for stage in json.loads((tmp_path / "bench.json").read_text())["matrix"]["stages"].values():
        assert stage["share_of_time_in_products"] > 0 and stage["share_of_time_in_attention"] > 0


class MixesUpItsBatch(PooledEngine):
    def encode(self, requests):
        return super().encode([requests[0], *(replace(each, mel=each.mel * 0) for each in requests[1:])])


def test_the_gpu_check_passes_a_right_engine_and_fails_a_wrong_one(capsys, monkeypatch):
    engines = gpu._engines

    def with_a_wrong_engine(*arguments):
        yield from engines(*arguments)
        monkeypatch.setattr(gpu, "PooledEngine", MixesUpItsBatch)
        yield "wrong", dict(engines(*arguments))["pooled"]

    monkeypatch.setattr(gpu, "_engines", with_a_wrong_engine)
    assert bench("gpu", "--streams=1", seconds=1.2) == 1
    text = capsys.readouterr().out
    assert "eager: passed" in text and "pooled: passed" in text and "wrong: FAILED, with" in text


@pytest.mark.parametrize("guess", [1, 4, 50])
@pytest.mark.parametrize("most", [0, 1, 6, 20])
def test_the_capacity_search_finds_the_edge(guess, most):
    async def holds(streams):
        tried.append(streams)
        return streams <= most

    tried = []
    assert asyncio.run(search_capacity(holds, guess, ceiling=20)) == most
    assert len(tried) == len(set(tried)) <= 9


def test_percentiles():
    assert percentiles_ms([n / 100 for n in range(101)]) == {
        "count": 101,
        "p50_ms": 500,
        "p95_ms": 950,
        "max_ms": 1000,
    }
    assert percentiles_ms([])["p95_ms"] is None
