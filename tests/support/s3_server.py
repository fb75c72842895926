"""A real S3 server on loopback: SeaweedFS, or moto where that is missing."""

import contextlib
import json
import os
import random
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import boto3
import botocore.config
import botocore.exceptions
from support import wait_until

KEY, SECRET = "dummy", "dummysecret"
WEED = shutil.which("weed", path=f"{sys.prefix}/seaweedfs/bin{os.pathsep}{os.environ['PATH']}")


def is_free(port):
    with socket.socket() as probe, contextlib.suppress(OSError):
        probe.bind(("127.0.0.1", port))
        return True


def free_ports():
    """SeaweedFS also takes each plus 10,000. All are below those that the kernel hands out."""
    while True:
        first = random.SystemRandom().randrange(11_000, 22_000)
        ports = range(first, first + 4)
        if all(is_free(port) and is_free(port + 10_000) for port in ports):
            return ports


def command(folder, ports):
    if not WEED:
        return [Path(sys.executable).with_name("moto_server"), "-H", "127.0.0.1", "-p", str(ports[0])]
    user = {
        "name": "t",
        "credentials": [{"accessKey": KEY, "secretKey": SECRET}],
        "actions": ["Admin", "Read", "Write", "List"],
    }
    (folder / "s3.json").write_text(json.dumps({"identities": [user]}))
    return [
        *[WEED, "server", f"-dir={folder}", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false"],
        *["-master.volumeSizeLimitMB=256", "-s3", f"-s3.config={folder}/s3.json", "-s3.port.iceberg=0"],
        *(
            f"-{part}.port={port}"
            for part, port in zip(["s3", "master", "volume", "filer"], ports, strict=True)
        ),
    ]


@contextlib.contextmanager
def running(folder):
    """Gives the endpoint, and a boto3 client for its one bucket, which is named `data`."""
    ports = free_ports()
    endpoint = f"http://127.0.0.1:{ports[0]}"
    client = boto3.client(
        "s3",
        endpoint_url=endpoint,
        aws_access_key_id=KEY,
        aws_secret_access_key=SECRET,
        region_name="us-east-1",
        config=botocore.config.Config(signature_version="s3v4", retries={"max_attempts": 0}, proxies={}),
    )

    def is_ready():
        assert server.poll() is None, (folder / "log").read_text()
        with contextlib.suppress(botocore.exceptions.BotoCoreError, botocore.exceptions.ClientError):
            if not client.list_buckets()["Buckets"]:
                client.create_bucket(Bucket="data")
            return client.put_object(Bucket="data", Key="ready", Body=b"x" * 4096)

    with (folder / "log").open("wb") as log:
        environment = os.environ | {"TMPDIR": str(folder)}
        server = subprocess.Popen(command(folder, ports), stdout=log, stderr=log, cwd=folder, env=environment)
    try:
        wait_until(is_ready)
        yield endpoint, client
    finally:
        server.kill()
        server.wait()
