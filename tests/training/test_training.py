import json
import os
import re
import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
from full_disk import disk_full_after
from random_checkpoint import write_checkpoint
from safetensors.torch import load_file, save_file

import ced
from ced.audio.mel import segment_mel
from ced.cli.main import main
from ced.decoding.heads import CommitHead
from ced.engine.eager import EagerEngine
from ced.engine.protocol import ChunkRequest
from ced.support.environment import samples_dir
from ced.training.calibration import collect_guesses, fit_head
from ced.training.config import TrainingConfig, TrainingError
from ced.training.data import Recording, load_data
from ced.training.examples import ExampleSource
from ced.training.masked import tree_mask
from ced.training.prefixes import plan_rows
from ced.training.run import train
from ced.training.run_folder import RunFolder
from ced.training.student import Student
from ced.training.teacher import NO_LANGUAGE, PseudoLabel
from ced.training.trainer import Muon, ProcessGroup, Trainer
from ced.training.windows import Window, live_steps
from ced.whisper.adapter import Adapter, read_metadata
from ced.whisper.checkpoint import Checkpoint
from ced.whisper.shortening import short_silence

pytestmark = pytest.mark.filterwarnings("ignore:every speaker is also in --dev")


def quietly(*_):
    pass


@pytest.fixture(scope="module")
def config(tmp_path_factory):
    folder = tmp_path_factory.mktemp("training")
    (folder / "audio").mkdir()
    for name in ("weather", "kitchen", "train"):
        shutil.copy(samples_dir() / f"{name}.wav", folder / "audio")
    model = write_checkpoint(folder / "model")
    data = (str(folder / "audio"),)
    return TrainingConfig(
        data,
        folder / "run",
        str(model),
        data,
        steps=4,
        batch_seconds=1,
        rank=4,
        calibration_minutes=0,
        threads=1,
    )


@pytest.fixture(scope="module")
def adapter(config):
    return train(config, quietly)


def arguments(config, out, steps):
    flags = f"--steps {steps} --batch-seconds 1 --rank 4 --calibration-minutes 0 --threads 1"
    return ["-m", "ced", "train", *config.data, "--out", str(out), "--model", config.model, *flags.split()]


def logged(out, split="train"):
    rows = map(json.loads, (out / "losses.jsonl").read_text().splitlines())
    return [row for row in rows if row["split"] == split]


def test_a_folder_of_audio_gives_an_adapter_that_loads(config, adapter):
    assert [row["step"] for row in logged(config.out)] == [1, 2, 3, 4]
    assert [row["step"] for row in logged(config.out, "dev")] == [0, 4]
    assert (config.out / "losses.png").read_bytes().startswith(b"\x89PNG")
    adapted, stock = (
        ced.load(config.model, adapter=choice, precision="fp32") for choice in (adapter, "none")
    )
    weights = [
        model.recogniser.engine.network.encoder.blocks[0].attention.out.weight for model in (adapted, stock)
    ]
    assert not torch.equal(*weights)
    assert adapted.fingerprint != stock.fingerprint


def test_a_run_leaves_denormal_numbers_as_it_found_them(config, tmp_path):
    with pytest.raises(ced.CedError):
        train(replace(config, data=(str(tmp_path),)), quietly)
    assert sys.float_info.min / 2 > 0


def test_an_interrupted_run_resumes_to_the_same_weights(config, adapter, tmp_path):
    def interrupt(_phase, share, _detail):
        if share > 0.5:
            raise KeyboardInterrupt

    again = replace(config, out=tmp_path)
    with pytest.raises(KeyboardInterrupt):
        train(replace(again, dev=(), save_minutes=0), interrupt)
    saved = RunFolder(tmp_path).read_checkpoint()["tally"]
    assert saved["step"] == 2
    torch.testing.assert_close(load_file(train(again, quietly)), load_file(adapter), atol=2e-4, rtol=2e-3)
    assert logged(tmp_path)[:2] == [row for row in saved["history"] if row["split"] == "train"]


def test_torchrun_trains_on_two_processes(config, adapter, tmp_path):
    launcher = ["-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=2"]
    loopback = {"GLOO_SOCKET_IFNAME": "lo" if sys.platform == "linux" else "lo0"}
    command = [sys.executable, *launcher, *arguments(config, tmp_path, 2)]
    subprocess.run(command, check=True, timeout=600, env=os.environ | loopback)
    together, alone = logged(tmp_path), logged(config.out)
    # The leader draws the same examples as a lone process, so only the other's gradient can change step 2.
    assert together[0]["total"] == pytest.approx(alone[0]["total"], rel=1e-5)
    assert together[1]["total"] != alone[1]["total"]
    assert together[1]["audio_seconds"] == pytest.approx(2 * alone[1]["audio_seconds"])


def test_a_run_folder_is_not_taken_over_by_other_settings(config, adapter):
    with pytest.raises(TrainingError, match="another rank"):
        train(replace(config, rank=8), quietly)


def test_an_adapter_without_its_checkpoint_is_not_trained_over(config, adapter, tmp_path):
    shutil.copy(adapter, tmp_path)
    with pytest.raises(TrainingError, match="holds an adapter but no checkpoint"):
        train(replace(config, out=tmp_path), quietly)
    assert (tmp_path / adapter.name).read_bytes() == adapter.read_bytes()


def test_a_full_disk_leaves_the_last_save_whole(config, adapter, tmp_path):
    shutil.copytree(config.out, tmp_path, dirs_exist_ok=True)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    with pytest.raises(ced.CedError, match="cannot write .*checkpoint.pt"):  # noqa: SIM117
        with disk_full_after(len(before[tmp_path / "checkpoint.pt"]) - 1):
            train(replace(config, out=tmp_path, dev=(), steps=5), quietly)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


@pytest.mark.parametrize("shape", [(4, 64), (64, 4)])
def test_muon_moves_as_far_along_a_faint_direction_as_along_a_strong_one(shape):
    left, _, right = torch.linalg.svd(torch.randn(shape, generator=torch.manual_seed(0)), full_matrices=False)
    parameters = [torch.zeros(shape), torch.zeros(shape)]
    for parameter, scale in zip(parameters, (1, 1000), strict=True):
        parameter.grad = left * scale * torch.tensor([1, 0.3, 0.1, 0.01]) @ right
    Muon(parameters, 1 / (0.2 * 8)).step()
    for parameter in parameters:
        torch.testing.assert_close(left.T @ -parameter @ right.T, torch.eye(4), atol=0.35, rtol=0)


def test_a_trained_adapter_has_a_checksum_and_fits_a_bfloat16_copy(config, adapter, tmp_path):
    copy = write_checkpoint(tmp_path, dtype=torch.bfloat16)
    assert ced.load(copy, adapter=adapter, precision="fp32").adapter_name == "adapter"
    (tmp_path / "changed").write_bytes(adapter.read_bytes()[:-4] + b"oops")
    with pytest.raises(ced.ModelError, match="checksum"):
        ced.load(config.model, adapter=tmp_path / "changed")


def test_a_speaker_in_dev_is_not_trained_on(config, tmp_path):
    for name, speakers in (("train", "ab"), ("dev", "b")):
        clip = {"audio_filepath": str(samples_dir() / "weather.wav"), "duration": 3}
        rows = (json.dumps(clip | {"speaker": speaker, "id": speaker}) for speaker in speakers)
        (tmp_path / f"{name}.jsonl").write_text("\n".join(rows))
    manifests = {"data": (str(tmp_path / "train.jsonl"),), "dev": (str(tmp_path / "dev.jsonl"),)}
    [recording] = load_data(replace(config, **manifests), ["en"]).speech
    assert recording.speaker == "a"


def test_a_run_whose_speakers_are_all_in_dev_says_so(config, tmp_path):
    clip = {"audio_filepath": str(samples_dir() / "weather.wav"), "speaker": "a"}
    (manifest := tmp_path / "both.jsonl").write_text(json.dumps(clip))
    with pytest.warns(UserWarning, match="every speaker is also in --dev"):
        assert load_data(replace(config, data=(str(manifest),), dev=(str(manifest),)), ["en"]).speech


def test_a_run_starts_from_an_adapter_of_its_own_shape_and_weights(config, adapter, tmp_path):
    group = ProcessGroup(0, 1, torch.device("cpu"))
    started = Trainer(replace(config, init=adapter, seed=1), group).student.adapter("", "")
    torch.testing.assert_close(started.lora, Adapter.read(adapter).lora, check_dtype=False)
    with pytest.raises(TrainingError, match="its --rank was 4"):
        Trainer(replace(config, init=adapter, rank=8), group)
    with pytest.raises(TrainingError, match="not for these weights"):
        Trainer(replace(config, init=adapter, model=str(write_checkpoint(tmp_path, seed=5))), group)


def test_a_run_ends_with_its_figures_before_and_after(config, clips, tmp_path, capsys):
    clip = {"audio_filepath": str(clips["word"].path), "text": "nothing like it", "language": "en"}
    (tmp_path / "dev.jsonl").write_text(json.dumps(clip))
    with pytest.raises(SystemExit):
        main([*arguments(config, tmp_path / "run", 1)[2:], f"--dev={tmp_path}/dev.jsonl", "--no-transcripts"])
    assert re.match(
        r"Before: WER [\d.]+% on 3 words.*\nAfter: WER [\d.]+% on 3 words", capsys.readouterr().out
    )


def test_a_broken_file_is_named_and_left_out(config, tmp_path):
    (tmp_path / "notes.wav").write_text("not audio")
    with pytest.warns(UserWarning, match="notes.wav"), pytest.raises(TrainingError, match="no usable audio"):
        train(replace(config, data=(str(tmp_path),)), quietly)


def test_an_adapter_for_other_weights_is_refused(adapter, tmp_path):
    with pytest.raises(ced.ModelError, match="was trained for"):
        ced.load(write_checkpoint(tmp_path, seed=5), adapter=adapter)


def test_a_later_format_and_a_foreign_file_are_refused(config, adapter, tmp_path):
    save_file(load_file(adapter), tmp_path / "later", read_metadata(adapter) | {"format_version": "2"})
    save_file(load_file(adapter), tmp_path / "foreign")
    for name, cause in (
        ("later", "format version 2"),
        ("foreign", "not a ced adapter"),
        ("absent", "no adapter"),
    ):
        with pytest.raises(ced.ModelError, match=cause):
            ced.load(config.model, adapter=tmp_path / name)


def test_merged_weights_compute_what_was_trained(config):
    stock = Checkpoint.open(config.model).load_weights()
    student = Student(stock.network(), short_silence(stock, 24, 12), rank=4)
    request = ChunkRequest(None, torch.randn(80, 40).numpy(), 0, 20, 20)
    with torch.no_grad():
        for parameter in student.trainable().values():
            parameter.normal_(std=0.1)
        student.set_strength(0.7)
        merged = student.adapter("", "").merged_into(stock).network()
    states = [EagerEngine(network, {}).encode([request])[0].hidden for network in (merged, student.network)]
    torch.testing.assert_close(*states, atol=1e-4, rtol=0)


@pytest.fixture(scope="module")
def tiny_trainer(config):
    return Trainer(
        replace(config, model="tiny", rank=8, learning_rate=2e-3), ProcessGroup(0, 1, torch.device("cpu"))
    )


def window_of(clip, chunk=16, look_ahead=8, **fields):
    frames = len(clip.samples) // 320 - 1
    mel, voiced = segment_mel(clip.samples, 80)[:, : 2 * frames + 1], np.ones(frames, bool)
    return replace(Window(mel, voiced, live_steps(voiced, chunk, look_ahead), None), **fields)


def test_training_brings_real_weights_nearer_the_teacher(tiny_trainer, clips):
    [batch] = tiny_trainer.teach([[window_of(clips["weather"], chunk=8, look_ahead=0)]])
    assert "weather" in tiny_trainer.tokenizer.decode(batch.labels[0].tokens)
    before = tiny_trainer.validate([batch])
    for step in range(8):
        tiny_trainer.learn(batch, step, 0.0, np.random.default_rng(step))
    after = tiny_trainer.validate([batch])
    assert after["states"] < 0.9 * before["states"]
    assert after["edge"] < before["edge"]
    [again] = tiny_trainer.teach([batch.windows])
    assert torch.equal(again.hidden, batch.hidden)


def test_the_teacher_reads_each_window_of_a_batch_with_its_prompt_and_language(tiny_trainer, clips):
    decode = tiny_trainer.tokenizer.decode
    told = window_of(clips["kitchen"], language="en", prompt_tokens=5)
    alone, together = tiny_trainer.teach([[window_of(clips["train"])], [told, window_of(clips["train"])]])
    kitchen, train = together.labels
    assert train.tokens == alone.labels[0].tokens and "train" in decode(train.tokens)
    torch.testing.assert_close(
        together.hidden[1, : len(train.tokens)], alone.hidden[0, :-2], atol=0.5, rtol=0
    )
    assert kitchen.prefix[1:6] == train.tokens[-5:] and len(train.prefix) == 4
    assert "kitchen" in decode(kitchen.tokens)
    english = tiny_trainer.tokenizer.language_tokens["en"]
    assert together.languages.tolist() == [english, NO_LANGUAGE]


def test_a_manifests_language_overrules_the_teachers(tiny_trainer, clips):
    [batch] = tiny_trainer.teach([[window_of(clips["word"], language="en")]])
    tokens = tiny_trainer.tokenizer.language_tokens
    unknown, english, german = (
        tiny_trainer.validate([replace(batch, languages=torch.tensor([token]))])["start"]
        for token in (NO_LANGUAGE, tokens["en"], tokens["de"])
    )
    assert unknown == english < german


def test_a_row_is_told_to_wait_only_for_a_word_past_its_edge(tiny_trainer, sample):
    [targets] = tiny_trainer.teach([[window := window_of(sample)]])
    [label] = targets.labels
    plan = plan_rows(window, label, tiny_trainer.tokenizer, np.random.default_rng(0))
    _, positions, frames, *_ = plan.rows
    waiting, taught = plan.edge[:, plan.waits > 0.5]
    assert len(waiting) >= 5
    assert (np.append(label.spans[:, 0], window.frames)[taught - 1] >= frames[waiting]).all()
    for row, sees in enumerate(tree_mask(torch.from_numpy(plan.rows)).numpy()):
        assert sorted(positions[sees]) == list(range(positions[row] + 1))


def test_the_student_does_not_learn_to_pass_over_a_turn(tiny_trainer, clips):
    window, tokenizer = window_of(clips["weather"]), tiny_trainer.tokenizer
    spans = np.array([(5, 20), (20, 30), (window.frames - 20, window.frames - 5)])
    label = PseudoLabel("en", tokenizer.prefix("en", []), tokenizer.encode(" one two nine"), spans)
    plan = plan_rows(window, label, tokenizer, np.random.default_rng(0))
    assert plan.text[1].tolist() == [1, 2, 4] and 3 not in plan.edge[1] and len(plan.waits)


def test_guesses_are_labelled_by_whether_they_stood():
    recogniser = ced.load("tiny", adapter="none", threads=1).recogniser
    source = ExampleSource([Recording(samples_dir() / "demo.wav", 9.6, "en")])
    features, survived = collect_guesses(recogniser, source, 12, 0, quietly)
    behind_edge = features[:, 6]
    assert 0.5 < survived.mean() < 1
    assert behind_edge[survived == 0].mean() < behind_edge[survived == 1].mean()


def test_the_head_learns_calibrated_probabilities():
    generator = torch.Generator().manual_seed(0)
    features = 5 + 3 * torch.randn(4000, 3, generator=generator)
    truth = torch.sigmoid(features[:, 0] - 4)
    weights = fit_head(features, torch.bernoulli(truth, generator=generator), seed=0)
    head = CommitHead(weights)
    predicted = torch.tensor([head.survival(row) for row in features[:300].numpy()])
    assert (predicted - truth[:300]).abs().mean() < 0.03


def test_a_list_of_languages_in_a_manifest_means_that_it_is_unknown(config, sample, tmp_path):
    manifest = tmp_path / "two.jsonl"
    manifest.write_text(json.dumps({"audio_filepath": str(sample.path), "language": "en,de"}))
    [recording] = load_data(replace(config, data=(str(manifest),), dev=()), ["en", "de"]).speech
    assert recording.language is None
