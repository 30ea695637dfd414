"""Corpora that are a tree of audio files: LibriSpeech, audio with text beside it, or audio alone."""

from pathlib import Path

from ced.data.clips import Clip, CorpusError
from ced.data.textfiles import read_text

AUDIO_SUFFIXES = frozenset(
    {".aac", ".aif", ".aiff", ".amr", ".au", ".caf", ".flac", ".m4a", ".mka", ".mkv", ".mov", ".mp3"}
    | {".mp4", ".oga", ".ogg", ".opus", ".sph", ".wav", ".webm", ".wma"}
)
TEXT_SUFFIXES = (".txt", ".TXT", ".lab", ".normalized.txt")


def read_folder(folder: Path) -> list[Clip]:
    files = [path for path in sorted(folder.rglob("*")) if not _is_hidden(path.relative_to(folder))]
    audio = [path for path in files if path.suffix.lower() in AUDIO_SUFFIXES]
    stems = {path.with_suffix("") for path in audio}
    librispeech: dict[Path, str] = {}
    for path in files:
        if path.name.endswith(".trans.txt"):
            librispeech |= _read_librispeech_text(path)
    # A transcript whose audio is missing is still a clip, so that it is reported.
    audio += [stem.with_name(stem.name + ".flac") for stem in librispeech if stem not in stems]
    clips = []
    for path in sorted(audio):
        name = path.relative_to(folder).as_posix()
        text = librispeech.get(path.with_suffix(""))
        if text is None:
            clips.append(read_lone_clip(path, name))
        else:
            clips.append(Clip(name, path, text, language="en", speaker=path.name.split("-")[0]))
    return clips


def read_lone_clip(path: Path, name: str) -> Clip:
    """An audio file, with the text of a file of the same name if there is one."""
    beside = [path.with_suffix(suffix) for suffix in TEXT_SUFFIXES] + [path.with_name(path.name + ".txt")]
    text = next((" ".join(read_text(file).split()) for file in beside if file.is_file()), None)
    return Clip(name, path, text)


def _is_hidden(relative: Path) -> bool:
    return any(part.startswith(".") or part == "__MACOSX" for part in relative.parts)


def _read_librispeech_text(path: Path) -> dict[Path, str]:
    texts = {}
    for number, line in enumerate(read_text(path).split("\n"), 1):
        if not line.strip():
            continue
        name, *words = line.split()
        if not words or "/" in name or not name.startswith(path.name.removesuffix(".trans.txt")):
            raise CorpusError(f"{path}, line {number}: expected an utterance id of this chapter and its text")
        texts[path.with_name(name)] = " ".join(words)
    return texts
