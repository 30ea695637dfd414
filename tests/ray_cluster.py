"""Run by test_ray.py in a network of its own: two replicas, a stream on each, and one replica killed."""

import asyncio
import json
import sys
import time
from pathlib import Path

import numpy as np
import ray
import yaml
from live_server import PATIENCE_SECONDS, wait_until
from ray import serve
from ray.serve.scripts import cli as serve_command

from ced import Transcript
from ced.audio.files import read_audio
from ced.serving.client import connect

PORT = 8123


def deploy(folder):
    config = yaml.safe_load((Path(__file__).parents[1] / "server" / "ray-serve.yaml").read_text())
    config["http_options"]["port"] = PORT
    [application] = config["applications"]
    application["args"].update(model="tiny", language="en", max_streams=1)
    (folder / "config.yaml").write_text(yaml.safe_dump(config))
    serve_command(["run", "--non-blocking", str(folder / "config.yaml")], standalone_mode=False)

    def running():
        time.sleep(1)
        statuses = list(serve.status().applications.values())
        assert all(each.status != "DEPLOY_FAILED" for each in statuses), statuses
        return [each.status for each in statuses] == ["RUNNING"]

    wait_until(running, 2 * PATIENCE_SECONDS)
    return [name for name in ray.util.list_named_actors() if name.startswith("SERVE_REPLICA::")]


async def speak(samples, halfway):
    first, second = np.array_split(samples, [len(samples) * 2 // 3])
    notices, events = [], []
    options = {"on_notice": notices.append, "reconnect_seconds": PATIENCE_SECONDS}
    async with connect(f"127.0.0.1:{PORT}", **options) as stream:
        await stream.send(first)
        async for event in stream:
            events.append(event)
            if event.type == "commit":
                break
        await halfway.wait()
        await halfway.wait()
        await stream.send(second)
        await stream.end()
        events += [event async for event in stream]
    reconnections = sum(notice["type"] == "reconnected" for notice in notices)
    return {"text": Transcript.from_events(events).text, "reconnections": reconnections}


async def main(folder, clip):
    replicas = deploy(folder)
    halfway = asyncio.Barrier(3)
    async with asyncio.TaskGroup() as tasks:
        speakers = [tasks.create_task(speak(read_audio(clip), halfway)) for _ in range(2)]
        await halfway.wait()
        ray.kill(ray.get_actor(replicas[0]))
        await asyncio.sleep(1)  # the kill is a message, and must arrive before the audio does
        await halfway.wait()
    result = {"replicas": len(replicas), "streams": [speaker.result() for speaker in speakers]}
    (folder / "result.json").write_text(json.dumps(result))


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    ray.init(
        address="local",
        namespace="serve",
        num_cpus=4,
        num_gpus=0,
        resources={"TPU": 0},  # where Ray finds a TPU, it asks the cloud's metadata service about it
        include_dashboard=False,
        object_store_memory=100 * 2**20,
        _temp_dir=str(folder / "r"),
    )
    try:
        asyncio.run(main(folder, sys.argv[2]))
    finally:
        ray.shutdown()
