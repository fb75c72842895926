"""How ranks are found, and what is refused when they disagree."""

import json
import os
import pickle
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest
import tarfeed
from support import LOOPBACK, NUMBER, counted, flat, output_of, run, run_python, torchrun, write_numbers

LAUNCHERS = {
    "torchrun": "RANK=1 WORLD_SIZE=2 LOCAL_RANK=1 LOCAL_WORLD_SIZE=2",
    "Lightning": "WORLD_SIZE=2 LOCAL_RANK=1 NODE_RANK=0 MASTER_ADDR=127.0.0.1",
    "DeepSpeed": "RANK=1 WORLD_SIZE=2 LOCAL_RANK=1 LOCAL_SIZE=2",
    "mpirun": "OMPI_COMM_WORLD_RANK=1 OMPI_COMM_WORLD_SIZE=2 OMPI_COMM_WORLD_LOCAL_SIZE=2",
    "srun": "SLURM_PROCID=1 SLURM_STEP_NUM_TASKS=2 SLURM_STEP_TASKS_PER_NODE=2 MASTER_ADDR=127.0.0.1",
}


def default_threads(source):
    return tarfeed.Loader(source, NUMBER, batch_size=1).stats()["threads"]


@pytest.mark.parametrize("launcher", LAUNCHERS)
def test_the_second_of_two_ranks_takes_half_of_the_samples_and_of_the_cpus(ten, monkeypatch, launcher):
    alone = default_threads(ten)
    for setting in LAUNCHERS[launcher].split():
        monkeypatch.setenv(*setting.split("="))
    assert flat(tarfeed.Loader(ten, NUMBER, batch_size=5)) == [1, 3, 5, 7, 9]
    assert default_threads(ten) == max(alone // 2, 1)


def test_cpus_that_are_a_ranks_own_are_not_divided_again(ten, monkeypatch):
    alone, cpus = default_threads(ten), os.sched_getaffinity(0)
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "2")
    os.sched_setaffinity(0, sorted(cpus)[: max(alone // 2, 1)])
    try:
        assert default_threads(ten) == max(alone // 2, 1) == len(os.sched_getaffinity(0))
    finally:
        os.sched_setaffinity(0, cpus)
    monkeypatch.setenv("SLURM_CPUS_PER_TASK", str(alone))
    monkeypatch.setenv("SLURM_NTASKS_PER_NODE", "2")
    assert default_threads(ten) == alone


def test_a_stream_on_several_ranks_has_to_say_how_they_share_it(tmp_path, monkeypatch):
    data = tarfeed.stream(write_numbers(tmp_path, [3, 3]))
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setenv("WORLD_SIZE", "2")
    for silent in (
        data,
        tarfeed.open(tmp_path).shuffle(2),
        tarfeed.concat([data.unsplit(), data.split_by_rank()]),
    ):
        with pytest.raises(ValueError, match=r"add \.unsplit\(\).*add \.split_by_rank\(\)"):
            iter(silent)
    assert counted(pickle.loads(pickle.dumps(data.split_by_rank().decode()))) == [3, 4, 5]
    assert counted(tarfeed.concat([data.unsplit().decode()])) == list(range(6))
    assert flat(tarfeed.Loader(data.unsplit(), NUMBER, batch_size=3, steps=1)) == [3, 4, 5]


DISAGREEING = """
import json, sys, tarfeed, torch

torch.distributed.init_process_group("gloo")
rank, outcomes = torch.distributed.get_rank(), {}
data = tarfeed.open(sys.argv[1])

def attempt(name, data, **settings):
    loader = tarfeed.Loader(data, batch_size=1, **settings)
    for turn in range(2):
        # One rank at a time, which would hang if the check were a collective call.
        try:
            outcomes[name] = len(list(loader)) if turn == rank else outcomes.get(name)
        except ValueError as error:
            outcomes[name] = str(error)
        torch.distributed.barrier()

if sys.argv[2] == "seeds":
    attempt("by rank", data, shuffle=True, seed=42 + rank)
    attempt("same", data[:8], shuffle=True, seed=1)
    attempt("same again", data[:8], shuffle=True, seed=2)
    attempt("unshuffled", data[:6], seed=rank)
    attempt("alone", data[:4], shuffle=True, seed=rank, world_size=1)
    attempt("buffers", tarfeed.stream(sys.argv[1]).shuffle(5, seed=rank), steps=3)
else:
    if rank == 0:
        next(iter(tarfeed.Loader(data[:4], batch_size=1)))
    attempt("after a peek", data)
    attempt("by hand", data[rank::2])
open(f"{sys.argv[3]}/{rank}.json", "w").write(json.dumps(outcomes))
torch.distributed.destroy_process_group()
"""


def outcomes_of_two_ranks(tmp_path, case):
    (script := tmp_path / "script.py").write_text(DISAGREEING)
    output_of(
        run(*torchrun(2), script, write_numbers(tmp_path / "data", [5, 5]), case, tmp_path, env=LOOPBACK)
    )
    return [json.loads((tmp_path / f"{rank}.json").read_text()) for rank in range(2)]


def test_ranks_with_different_seeds_are_refused(tmp_path):
    first, second = outcomes_of_two_ranks(tmp_path, "seeds")
    assert first.pop("by rank") == 5 and "seed is 43 here and 42 on another rank" in second.pop("by rank")
    assert first == second == {"same": 4, "same again": 4, "unshuffled": 3, "alone": 4, "buffers": 3}


def test_ranks_that_split_the_data_themselves_are_refused(tmp_path):
    first, second = outcomes_of_two_ranks(tmp_path, "data")
    assert "world_size=1 if you split it yourself" in second["by hand"]
    assert first["after a peek"] == second["after a peek"] == 5


@pytest.mark.filterwarnings("ignore:os.fork")
def test_the_workers_of_ranks_share_a_mix_only_in_a_chosen_epoch(ten, monkeypatch):
    from torch import manual_seed
    from torch.utils.data import DataLoader

    monkeypatch.setenv("WORLD_SIZE", "2")
    seen = []
    for rank in range(2):
        monkeypatch.setenv("RANK", str(rank))
        manual_seed(rank)
        whole = tarfeed.open(ten)
        data = tarfeed.mix([whole[:7], whole[7:]], [7, 3]).shuffle(4).split_by_rank()
        with pytest.raises(ValueError, match="call the Dataset's set_epoch"):
            list(DataLoader(data, batch_size=None, num_workers=1))
        data.set_epoch(3)
        seen += counted(DataLoader(data, batch_size=None, num_workers=1))
    assert sorted(seen) == list(range(10))


JAX_PROCESS = """
import json, jax, numpy as np

source, address, process = sys.argv[1], sys.argv[2], int(sys.argv[3])
jax.config.update("jax_cpu_collectives_implementation", None)
jax.distributed.initialize(address, 2, process, coordinator_bind_address=address, cluster_detection_method="deactivate")

def numbers(devices, **settings):
    mesh = jax.sharding.Mesh(devices, ("data", "model"))
    settings |= {"device": jax.sharding.NamedSharding(mesh, jax.sharding.PartitionSpec("data")), "batch_size": 4}
    try:
        (batch,) = tarfeed.Loader(source, {"n": tarfeed.Int("cls")}, steps=1, **settings)
    except ValueError as error:
        return str(error)
    return [batch["n"].shape[0], sorted({n for shard in batch["n"].addressable_shards for n in shard.data.tolist()})]

by_process = np.array(jax.devices()).reshape(2, 4)
found = [numbers(by_process), numbers(by_process[::-1]), numbers(by_process.T)]
found += [numbers(by_process.T, rank=process, world_size=2), numbers(by_process, shuffle=True, seed=process)]
print(json.dumps(found))
"""


def test_the_ranks_of_a_jax_sharding_follow_its_batch_axis(ten):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    with ThreadPoolExecutor(2) as pool:
        done = pool.map(lambda process: output_of(run_python(JAX_PROCESS, ten, address, process)), range(2))
        split, backwards, replicas, contradicted, seeded = zip(
            *(json.loads(text.splitlines()[-1]) for text in done), strict=True
        )
    assert split == backwards[::-1] == ([8, [0, 2, 4, 6]], [8, [1, 3, 5, 7]])
    assert replicas == ([4, [0, 1, 2, 3]],) * 2
    assert all("leave out rank and world_size" in message for message in contradicted)
    assert sum("on another rank" in outcome for outcome in seeded) == 1
