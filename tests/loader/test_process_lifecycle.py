"""How a loader behaves inside a training process. A hang here would end only a child, by its time limit."""

import textwrap

import pytest
from support import output_of, run_python, write_numbers

PRELUDE = """
import gc, glob, itertools, os, signal, threading, time
NUMBER = {"n": tarfeed.Int("cls")}

def quick(**options):
    fields = {"image": tarfeed.Image(size=224, crop="random"), **NUMBER}
    return tarfeed.Loader(sys.argv[1], fields, **{"batch_size": 8, "threads": 3} | options)

def endless():
    '''Its first batch takes hours.'''
    fields = {f"view{n}": tarfeed.Image(size=1) for n in range(300)}
    return tarfeed.Loader(sys.argv[1], fields, batch_size=100_000, epochs=10**6, threads=2)

def our_threads():
    names = []
    for path in glob.glob("/proc/self/task/*/comm"):
        try:
            names.append(open(path).read())
        except OSError:
            pass
    return sum(name.startswith(("tarfeed", "iou-")) for name in names)

def threads_end():
    '''The kernel lists a thread for a moment after it has been joined.'''
    return any(our_threads() == 0 or time.sleep(0.01) for _ in range(500))
"""


def in_child(code, *arguments):
    return run_python(PRELUDE + textwrap.dedent(code), *arguments)


def test_ctrl_c_interrupts_a_wait_and_the_loop_can_go_on(photos):
    code = """
        import numpy  # A Ctrl-C that lands in its import becomes an ImportError.
        batches = iter(endless())
        for _ in range(2):
            threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
            try:
                next(batches)
            except KeyboardInterrupt:
                print("interrupted")
    """
    assert output_of(in_child(code, photos)).split() == ["interrupted"] * 2


@pytest.mark.parametrize("ending", ["loader.close()", "del loader, batches; gc.collect()"])
@pytest.mark.parametrize(
    "start", ["endless(); batches = iter(loader)", "quick(); next(batches := iter(loader))"]
)
def test_no_thread_outlives_a_loader(photos, backend, start, ending):
    code = f"""
        loader = {start}
        while our_threads() < 3:
            time.sleep(0.01)
        {ending}
        print(threads_end())
    """
    assert output_of(in_child(code, photos)) == "True\n"


def test_breaking_out_of_many_loaders_leaks_no_thread_file_or_mapping(photos):
    code = """
        def held():
            assert threads_end()
            return len(os.listdir("/proc/self/fd")), open("/proc/self/maps").read().count(".tar")
        before = held()
        for _ in range(30):
            for batch in quick():
                break
        print(held() == before)
    """
    assert output_of(in_child(code, photos)) == "True\n"


def test_closing_wakes_a_thread_that_waits(photos):
    code = """
        loader = endless()
        threading.Timer(0.2, loader.close).start()
        try:
            loader.read()
        except RuntimeError as error:
            print("closed" in str(error), threads_end())
    """
    assert output_of(in_child(code, photos)) == "True True\n"


@pytest.mark.parametrize(
    "last_act",
    [
        "kept = iter(endless())",
        "threading.Thread(target=list, args=[quick(epochs=10**6)], daemon=True).start()",
    ],
)
def test_the_interpreter_exits_quietly_with_work_under_way(photos, last_act):
    done = in_child(f"{last_act}; time.sleep(0.3); sys.exit(7)", photos)
    assert (done.returncode, done.stderr) == (7, "")


def test_a_forked_child_can_go_on_or_let_go_and_the_parent_is_unharmed(photos, backend):
    code = """
        expected = [batch["image"].tobytes() for batch in quick(epochs=4)]
        data, loader = tarfeed.open(sys.argv[1]), quick(epochs=4)
        batches = iter(loader)
        for step in range(len(expected) - 1):
            batch = next(batches)
            assert batch["image"].tobytes() == expected[step]
            if (child := os.fork()) == 0:
                assert data[step]["cls"] == b"%d" % step
                if step % 3 == 0:
                    assert next(batches)["image"].tobytes() == expected[step + 1]
                if step % 3 == 1:
                    del batch, batches, loader
                sys.exit(0)
            assert os.waitpid(child, 0)[1] == 0
        print(step)
    """
    assert output_of(in_child(code, photos)) == "28\n"


def test_training_and_validation_loaders_run_side_by_side(photos):
    code = """
        def pixels(loader):
            return [batch["image"].tobytes() for batch in loader]
        alone = pixels(quick(shuffle=True)), pixels(quick())
        validation, trained = quick(), []
        for batch in quick(shuffle=True):
            trained += pixels([batch])
            validation.set_epoch(0)
            assert pixels(validation) == alone[1]
        print(trained == alone[0])
    """
    assert output_of(in_child(code, photos)) == "True\n"


@pytest.fixture(scope="module")
def many_shards(tmp_path_factory):
    return write_numbers(tmp_path_factory.mktemp("many"), [2] * 4000 + [12] * 1000)


def test_5000_shards_work_with_256_open_files(many_shards, backend):
    code = """
        import resource
        resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
        options = {"batch_size": 1000, "threads": 16}
        loaders = [tarfeed.Loader(sys.argv[1], NUMBER, shuffle=kind, **options) for kind in ("full", "window")]
        seen = [n for step in zip(*loaders) for batch in step for n in batch["n"].tolist()]
        print(sorted(seen) == sorted(2 * list(range(20_000))))
    """
    assert output_of(in_child(code, many_shards)) == "True\n"
