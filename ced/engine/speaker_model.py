"""The speaker model: an ONNX network that turns speech into a vector. One voice gives similar vectors."""

import hashlib
import threading
from pathlib import Path

import kaldi_native_fbank
import numpy as np
import onnxruntime
from numpy.typing import NDArray

from ced.audio.units import SAMPLE_RATE, Samples
from ced.errors import ModelError, first_line

REPOSITORY = "csukuangfj/speaker-embedding-models"
FILE = "3dspeaker_speech_campplus_sv_zh_en_16k-common_advanced.onnx"
REVISION = "0743f301363dec56491a490f6d6cbc9d67f9a3bf"
SHA256 = "aa3cfc16963a10586a9393f5035d6d6b57e98d358b347f80c2a30bf4f00ceba2"

_MELS = 80
_TARGET_RMS = 0.05


class SpeakerModel:
    """Uses the file at `path`, or else downloads the default model. It is opened when first needed."""

    def __init__(self, path: str | Path | None = None) -> None:
        self._path = path
        self.fingerprint: str | None = None  # set when the model is opened
        self._lock = threading.Lock()
        self._session: onnxruntime.InferenceSession | None = None

    def open(self) -> onnxruntime.InferenceSession:
        with self._lock:
            if self._session is None:
                path = Path(self._path).expanduser() if self._path else _fetch()
                self._session, self.fingerprint = _open(path), _digest(path) if self._path else SHA256
            return self._session

    def embed(self, samples: Samples) -> NDArray[np.float32]:
        """Returns the speaker embedding of this speech, as a unit vector."""
        return _embed(self.open(), samples)


def _fetch() -> Path:
    from huggingface_hub import hf_hub_download  # this import takes 20 MB, so it waits until it is needed

    try:
        path = Path(hf_hub_download(REPOSITORY, FILE, revision=REVISION))  # offline once cached
    except Exception as error:  # the hub's client lets its HTTP library's own errors through
        raise ModelError(
            f"the speaker model could not be downloaded: get {FILE} from huggingface.co/{REPOSITORY}, and "
            "give its path as --speaker-model, CED_SPEAKER_MODEL or ced.load(speaker_model=...) "
            f"({first_line(error)})"
        ) from error
    if _digest(path) != SHA256:
        raise ModelError(
            f"the speaker model's download has the wrong checksum: delete {path.resolve()} to fetch it again"
        )
    return path


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _open(path: Path) -> onnxruntime.InferenceSession:
    if not path.is_file():
        raise ModelError(f"speaker model {path}: no such file")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.log_severity_level = 4
    options.enable_mem_pattern = False  # otherwise ONNX Runtime keeps a memory plan for each length of audio
    try:
        session = onnxruntime.InferenceSession(str(path), options, providers=["CPUExecutionProvider"])
        _embed(session, np.zeros(SAMPLE_RATE, np.float32))
    except Exception as error:  # ONNX Runtime's errors share no other base
        raise ModelError(
            f"speaker model {path}: not an ONNX model that reads [batch, frames, {_MELS}] filter banks"
        ) from error
    return session


def _embed(session: onnxruntime.InferenceSession, samples: Samples) -> NDArray[np.float32]:
    options = kaldi_native_fbank.FbankOptions()
    options.frame_opts.dither, options.mel_opts.num_bins = 0, _MELS
    banks = kaldi_native_fbank.OnlineFbank(options)
    # Subtracting the features' mean cancels the recording's level, except in faint audio, which reaches the
    # floor of the logarithm. So the samples are first brought to a standard level.
    banks.accept_waveform(SAMPLE_RATE, samples * (_TARGET_RMS / (samples.std() + 1e-9)))
    features = np.stack([banks.get_frame(index) for index in range(banks.num_frames_ready)])
    batch = (features - features.mean(axis=0))[None]
    [vector] = session.run(None, {session.get_inputs()[0].name: batch})[0]
    return vector.reshape(len(vector)) / (np.linalg.norm(vector) + 1e-12)
