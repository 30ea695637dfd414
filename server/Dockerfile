# From the repository's root:
#   docker build -f server/Dockerfile -t ced .
#   docker run -p 8000:8000 -e CED_API_KEY=... --stop-timeout 30 ced
# It listens on every address, so it does not start without a key, unless you pass -e CED_REQUIRE_KEY=false.
FROM python:3.11-slim

# For a GPU, pass --build-arg EXTRAS=[torch], which adds several GB.
ARG EXTRAS=
ARG MODEL=base

COPY . /tmp/ced
RUN pip install --no-cache-dir --constraint /tmp/ced/constraints.txt "/tmp/ced$EXTRAS" \
    && rm -rf /root/.cache/zig && useradd --create-home --uid 1000 ced

# The weights are part of the image, already packed, so that a container starts soon and without a network.
USER 1000
WORKDIR /home/ced
ENV HOME=/home/ced CED_MODEL=$MODEL CED_HOST=0.0.0.0 CED_PORT=8000 CED_REQUIRE_KEY=true
# The cache of packed weights is keyed by the checkpoint files' modification times. An image keeps those only to
# the second, so they are set to 0 before packing.
RUN python -c "import os; from ced.whisper.checkpoint import Checkpoint; Checkpoint.open(os.environ['CED_MODEL'])" \
    && find .cache/huggingface -type f -exec touch --date=@0 {} + \
    && python -c "import os, ced; ced.load(os.environ['CED_MODEL'])"

EXPOSE 8000
COPY server/healthcheck.py /opt/healthcheck.py
HEALTHCHECK --start-period=60s CMD ["python", "/opt/healthcheck.py"]
ENTRYPOINT ["ced"]
CMD ["serve"]
