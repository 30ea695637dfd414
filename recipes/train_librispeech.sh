#!/usr/bin/env bash
# An adapter from all 960 hours of LibriSpeech, on every GPU of this machine. It has not been run on a GPU.
# Usage: recipes/train_librispeech.sh MODEL [MORE DATA OR FLAGS...]
# LibriSpeech is English only: add audio in your other languages, or the adapter will make them worse.
# The download is about 60 GB, and as much again unpacked.
set -euo pipefail
model=${1:?give a model, such as base}
shift
data=(librispeech:train-clean-100 librispeech:train-clean-360 librispeech:train-other-500)

# Download first, so that the training processes do not each try to.
python -c 'import sys; from ced.data.corpora import load_corpus; [*map(load_corpus, sys.argv[1:])]' \
    "${data[@]}" librispeech:dev-other
torchrun --standalone --nproc-per-node gpu -m ced train "${data[@]}" --dev librispeech:dev-other \
    --device cuda --model "$model" --out "runs/${model##*/}" --minutes 360 --calibration-minutes 120 "$@"
