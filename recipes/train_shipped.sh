#!/usr/bin/env bash
# The adapters in models/, on one CPU core. SPEECH holds the manifests that models/README.md describes.
# Usage: recipes/train_shipped.sh SPEECH base|tiny
set -euo pipefail
speech=${1:?give the folder of manifests}
model=${2:?give base or tiny}
case $model in
    base) budget=(--minutes 138 --calibration-minutes 45) ;;
    tiny) budget=(--minutes 20 --calibration-minutes 30) ;;
    *) echo "no shipped adapter for $model" >&2 && exit 1 ;;
esac
ced train "$speech/train-librispeech.jsonl" "$speech/train-varied.jsonl" --noise "$speech/train-noise.jsonl" \
    --dev "$speech/dev.jsonl" --model "$model" --out "runs/$model" --no-transcripts \
    --device cpu --threads 1 "${budget[@]}"
cp "runs/$model/adapter.safetensors" "models/whisper-$model.safetensors"
