"""`ced align`: word times for a corpus that has none."""

import sys
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from statistics import median, quantiles
from typing import TYPE_CHECKING, Annotated

import typer

from ced.cli import options
from ced.cli.messages import printable
from ced.errors import CedError
from ced.support.environment import require_torch

if TYPE_CHECKING:
    from ced.data.clips import Clip


def command(
    data: Annotated[
        str,
        typer.Argument(help="A manifest, table, folder or archive, or librispeech:SET.", metavar="CORPUS"),
    ],
    out: Annotated[Path, typer.Option(help="The manifest to write, as JSON lines.", metavar="FILE")],
    model: Annotated[
        str | None,
        typer.Option(
            help="A wav2vec2-style CTC model. Default: wav2vec2-base-960h, for English.", metavar="NAME"
        ),
    ] = None,
    overwrite: Annotated[
        bool,
        typer.Option("--overwrite", help="Also align clips that already have times, and report the change."),
    ] = False,
    limit: Annotated[
        int | None, typer.Option(help="Use only this many evenly spaced clips.", metavar="N", min=1)
    ] = None,
    device: options.Device = None,
    threads: options.Threads = None,
) -> None:
    """Add word times to a corpus, so that `ced eval` can measure latency on it."""
    from ced.cli.destinations import check_writable, open_target
    from ced.data.corpora import load_corpus
    from ced.data.manifests import manifest_text, write_manifest

    corpus = load_corpus(data)
    given = corpus.sample(limit).clips
    if out.is_dir() or out.suffix.lower() not in (".jsonl", ".json"):
        raise CedError(f"--out must name a .jsonl file, not {out}")
    if len(given) < len(corpus.clips) and out.resolve() == Path(data).resolve():
        raise CedError(f"--limit would drop clips from {data}: choose another --out")
    if not corpus.has_text:
        raise CedError(f"{data} has no transcripts to align")
    check_writable(out.parent)

    clips = list(given)
    wanted = [index for index, clip in enumerate(clips) if clip.text != "" and (overwrite or not clip.words)]
    # An existing --out that is not the input may hold times that this run lacks. It is therefore written
    # through a .partial file, and is replaced only if the run finishes.
    keeps_old_out = out.exists() and out.resolve() != Path(data).resolve()
    with open_target(out) if keeps_old_out else nullcontext() as file:
        try:
            if wanted:
                _align(clips, wanted, model, device, threads)
        finally:
            # An interrupted run is saved too, so that a later run on its output can resume.
            changed = [(old, new) for old, new in zip(given, clips, strict=True) if new is not old]
            if changed or not wanted:
                if file:
                    file.write(manifest_text(clips, out.parent))
                else:
                    write_manifest(out, clips)
        if wanted and not changed:
            raise CedError("no clip could be aligned")
    kept, failed = len(clips) - len(wanted), len(wanted) - len(changed)
    print(printable(f"Wrote {out}: {len(changed)} clips aligned, {kept} left as they were, {failed} failed"))
    _print_differences(changed)


def _align(
    clips: list["Clip"], wanted: list[int], model: str | None, device: str | None, threads: int | None
) -> None:
    require_torch("ced align", extra="align")
    import torch

    from ced.data.alignment import ENGLISH_MODEL, Aligner
    from ced.evaluation.evaluate import progress_bars

    if threads:
        torch.set_num_threads(threads)
    aligner = Aligner(model or ENGLISH_MODEL, device)
    with progress_bars() as progress:
        for index in progress.track(wanted, description="Aligning"):
            try:
                clips[index] = replace(clips[index], words=aligner.align(clips[index]))
            except CedError as error:
                print(printable(f"Failed: {clips[index].id}: {error}"), file=sys.stderr)


def _print_differences(changed: list[tuple["Clip", "Clip"]]) -> None:
    from ced.evaluation.text import align, matches

    def spellings(clip: "Clip") -> list[str]:
        return ["".join(filter(str.isalnum, word.text.lower())) or "_" for word in clip.words]

    errors = [
        1000 * abs(old.words[first].end - new.words[second].end)
        for old, new in changed
        for first, second in matches(align(spellings(old), spellings(new)))
    ]
    if len(errors) > 1:
        p90 = quantiles(errors, n=10, method="inclusive")[-1]
        print(
            f"On {len(errors)} words, the new ends differ from the given ones by a median of "
            f"{median(errors):.0f} ms (90th percentile {p90:.0f} ms)"
        )
