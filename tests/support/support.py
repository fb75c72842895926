"""Makes pictures and shards, and runs programs."""

import io
import os
import socket
import subprocess
import sys
import tarfile
import textwrap
import time
from pathlib import Path

import numpy as np
import pytest
import tarfeed
from PIL import Image

ROOT = Path(__file__).resolve().parents[2]
GRID = np.arange(24).reshape(2, 3, 4) * 5
TARFEED = Path(sys.executable).with_name("tarfeed")
NUMBER = {"n": tarfeed.Int("cls")}
LOOPBACK = {"GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}


def photo(seed=0, width=160, height=120):
    """Blotches at several scales, so that a crop that is off by a pixel shows."""
    rng = np.random.default_rng(seed)
    layers = [Image.fromarray(rng.integers(0, 256, (side, side, 3), np.uint8)) for side in (3, 12, 60)]
    layers = [np.asarray(layer.resize((width, height), Image.Resampling.BICUBIC)) for layer in layers]
    return Image.fromarray(np.average(layers, axis=0, weights=[3, 2, 2]).astype(np.uint8))


def encode(image, kind="JPEG", **options):
    out = io.BytesIO()
    image.save(out, kind, **options)
    return out.getvalue()


def tar_bytes(members, kind=tarfile.PAX_FORMAT):
    """Members are (name, bytes) or a ready TarInfo."""
    out = io.BytesIO()
    with tarfile.open(fileobj=out, mode="w", format=kind) as archive:
        for member in members:
            if isinstance(member, tarfile.TarInfo):
                archive.addfile(member)
            else:
                header = tarfile.TarInfo(member[0])
                header.size = len(member[1])
                archive.addfile(header, io.BytesIO(member[1]))
    return out.getvalue()


def write_tar(path, members, kind=tarfile.PAX_FORMAT):
    path.write_bytes(tar_bytes(members, kind))
    return path


def write_numbers(folder, sizes):
    """Shards of these sizes, whose samples have their number as key and as `cls`."""
    folder.mkdir(exist_ok=True)
    starts = np.cumsum([0, *sizes])
    for shard in range(len(sizes)):
        numbers = range(starts[shard], starts[shard + 1])
        write_tar(folder / f"part-{shard:04}.tar", [(f"{n}.cls", b"%d" % n) for n in numbers])
    return folder


def numbers(batches):
    """Each batch's `NUMBER` output."""
    return [batch["n"].tolist() for batch in batches]


def flat(batches):
    return [number for batch in numbers(batches) for number in batch]


def keys(samples):
    return [sample["__key__"] for sample in samples]


def counted(samples):
    """The numbers of samples from `write_numbers`."""
    return list(map(int, keys(samples)))


def fields_of(sample):
    return {name: value for name, value in sample.items() if name not in ("__key__", "__url__")}


def run(*command, env=None, **options):
    env = os.environ | {name: str(value) for name, value in (env or {}).items()}
    return subprocess.run(
        list(map(str, command)), env=env, capture_output=True, text=True, timeout=300, **options
    )


def run_python(code, *arguments, **options):
    """Runs `code` in a new interpreter that has imported sys and tarfeed."""
    return run(sys.executable, "-c", "import sys, tarfeed\n" + textwrap.dedent(code), *arguments, **options)


def download(model, folder):
    """Fetches a model from the Hub, or skips the test. It takes a new process, since tests are kept from the Hub."""
    code = """
        import os
        del os.environ["HF_ENDPOINT"]
        from huggingface_hub import snapshot_download
        snapshot_download(sys.argv[1], allow_patterns=["model.safetensors", "*.json"], local_dir=sys.argv[2], token=False)
    """
    if (done := run_python(code, model, folder)).returncode:
        pytest.skip(f"the model cannot be downloaded: {done.stderr.splitlines()[-1]}")


def output_of(done):
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def same(got, expected):
    """Equal in type and value, all the way down. NaN equals NaN."""
    if isinstance(expected, np.ndarray):
        return isinstance(got, np.ndarray) and got.dtype == expected.dtype and np.array_equal(got, expected)
    if isinstance(expected, dict):
        return (
            type(got) is dict
            and list(got) == list(expected)
            and same(list(got.values()), list(expected.values()))
        )
    if isinstance(expected, list):
        return type(got) is list and len(got) == len(expected) and all(map(same, got, expected))
    return type(got) is type(expected) and repr(got) == repr(expected)


def random_value(draws, depth=0):
    makers = [
        lambda: draws.choice(
            [None, True, False, 0, -0.0, 1e308, 5e-324, 1e16, 2**63 - 1, -(2**63), 2**64 - 1]
        ),
        lambda: draws.uniform(-1, 1) * 10 ** draws.randint(-30, 30),
        lambda: "".join(draws.choices('a"\\/\n\x00\x7fé猫🐈', k=draws.randint(0, 30))),
        lambda: [random_value(draws, depth + 1) for _ in range(draws.randint(0, 4))],
        lambda: {f"{draws.random():.1}é": random_value(draws, depth + 1) for _ in range(draws.randint(0, 4))},
    ]
    return draws.choice(makers[: 3 if depth > 3 else 5])()


def npy(array, **options):
    out = io.BytesIO()
    np.save(out, array, **options)
    return out.getvalue()


def link(name, target, kind=tarfile.SYMTYPE):
    header = tarfile.TarInfo(name)
    header.type, header.linkname = kind, target
    return header


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def write_blobs(folder, shards, each, size, seed=0):
    """Shards whose samples have their number as key and as `cls`, and about `size` random bytes as `bin`."""
    folder.mkdir(exist_ok=True)
    rng = np.random.default_rng(seed)
    for shard in range(shards):
        members = []
        for n in range(shard * each, (shard + 1) * each):
            members += [
                (f"{n}.bin", rng.bytes(rng.integers(size // 2, size * 3 // 2))),
                (f"{n}.cls", b"%d" % n),
            ]
        write_tar(folder / f"part-{shard:04}.tar", members)
    return folder


def command(*arguments, **options):
    """The output of a `tarfeed` command that succeeds."""
    return output_of(run(TARFEED, *arguments, **options))


def contents(samples):
    """All but where each sample is stored."""
    return [(sample["__key__"], fields_of(sample)) for sample in samples]


def fed(data, **settings):
    """The batches of one pass over the shards of `write_blobs`."""
    fields = NUMBER | {"bin": tarfeed.Bytes("bin")}
    with tarfeed.Loader(data, fields, **{"batch_size": 16, "threads": 2} | settings) as loader:
        return [(batch["n"].tolist(), batch["bin"]) for batch in loader]


def run_sample(page, changes, **given):
    """Runs a page's Python samples in order, with some of their text replaced, and returns their variables."""
    code = "".join(part.partition("```")[0] for part in (ROOT / page).read_text().split("```python\n")[1:])
    for old, new in changes.items():
        assert old in code
        code = code.replace(old, str(new))
    exec(code, names := {"tarfeed": tarfeed} | given)
    return names


def torchrun(ranks):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = ["--master-addr", "127.0.0.1", "--master-port", probe.getsockname()[1]]
    return [sys.executable, "-m", "torch.distributed.run", *address, "--nproc-per-node", ranks]


def refusal(statement, *arguments, megabytes=400):
    """The message of the error that `statement` raises. Running out of either cap ends the process."""
    code = f"""
        import os, resource
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
        resource.setrlimit(resource.RLIMIT_DATA, ({megabytes} << 20, {megabytes} << 20))
        resource.setrlimit(resource.RLIMIT_CPU, (60, 60))
        try:
            {statement}
        except (tarfeed.Error, ValueError) as error:
            print(error)
    """
    return output_of(run_python(code, *arguments, env={"OPENBLAS_NUM_THREADS": 1}))
