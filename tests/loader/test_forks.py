"""Children that are forked beside a busy Loader, as a DataLoader's workers are."""

from support import output_of, run_python, write_tar

FORKING = """
    import os, resource
    # Few shards can stay open, so the workers open and close them all the time.
    resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
    data = tarfeed.open(sys.argv[1])
    loader = tarfeed.Loader(data, {"n": tarfeed.Int("cls")}, batch_size=64, shuffle=True, epochs=10**6, threads=2)

    def is_right(order):
        own = [os.open(os.devnull, os.O_RDONLY) for _ in range(4)]
        labels = [int(data[shard * 20]["cls"]) - 1000 for shard in order]
        return labels == order and all(os.path.samestat(os.fstat(file), os.stat(os.devnull)) for file in own)

    failures = 0
    for number in range(2000):
        loader.read()
        if (child := os.fork()) == 0:
            try:
                os._exit(not is_right(sorted(range(48), reverse=number % 2)))
            finally:
                os._exit(2)
        failures += os.waitpid(child, 0)[1] != 0
    print(failures)
"""


def test_two_thousand_children_read_the_right_shards_and_keep_their_own_files(tmp_path, backend):
    # All shards have the same headers, so only their bytes can tell them apart.
    for shard in range(48):
        write_tar(
            tmp_path / f"{shard:02}.tar", [(f"{key:02}.cls", b"%d" % (1000 + shard)) for key in range(20)]
        )
    assert output_of(run_python(FORKING, tmp_path)) == "0\n"
