"""How a mount starts, refuses to, and ends."""

import json
import os
import signal
import subprocess
from contextlib import contextmanager
from pathlib import Path

import pytest
import tarfeed
from mounts import is_mounted, read_tree
from support import TARFEED, output_of, run, run_python, wait_until

NOBODY = 65534
as_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as another user, or hide a device")


def has_ended(process):
    return run("ps", "-o", "state=", "-p", process).stdout.strip() in ("", "Z")


@contextmanager
def in_use(path):
    held = os.open(path, os.O_PATH)
    yield
    os.close(held)


@pytest.fixture
def foreground(view):
    """Starts `tarfeed mount`, and returns its process once it is ready."""
    servers = []

    def start(source, *options, before=(), folder=view):
        command = [*before, TARFEED, "mount", *options, source, folder]
        servers.append(subprocess.Popen(command, stdout=subprocess.PIPE, text=True))
        assert f'mounted on "{folder}"' in servers[-1].stdout.readline()
        return servers[-1]

    yield start
    for server in servers:
        server.terminate()
        server.communicate(timeout=60)


def refusal(*arguments, before=(), **options):
    done = run(*before, TARFEED, "mount", *arguments, **options)
    assert done.stdout == ""
    return done.returncode, done.stderr


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT])
def test_a_signal_ends_it_even_while_it_is_in_use(ten, view, foreground, ending):
    server = foreground(ten, "--merge", "--file-names", before=["env", "--default-signal"])
    with in_use(view / "3/3.cls"):
        server.send_signal(ending)
        assert server.wait(60) == 0
    assert not is_mounted(view) and os.listdir(view) == []


def test_unmounting_ends_it_and_removes_a_folder_that_it_made(ten, view, foreground):
    view.rmdir()
    server = foreground(ten, before=["nohup"])
    server.send_signal(signal.SIGHUP)
    assert (view / "part-0002/5/cls").read_bytes() == b"5"
    output_of(run("fusermount3", "-u", view))
    assert server.wait(60) == 0 and not view.exists()


def test_it_unmounts_a_folder_that_was_moved(ten, view, foreground):
    server = foreground(ten, folder=view / "inner")
    moved = view.rename(view.with_name("moved away"))
    server.terminate()
    assert server.wait(60) == 0 and not is_mounted(moved / "inner")
    moved.rename(view)


@as_root
def test_a_forced_unmount_of_a_folder_in_use_leaves_no_stale_mount(ten, view, foreground):
    server = foreground(ten)
    with in_use(view / "part-0000/1/cls"):
        run("umount", "-f", view)
        server.wait(60)
        assert not is_mounted(view)


def test_sources_outlast_the_working_folder_and_the_callers_files(ten, view, tmp_path):
    (tmp_path / "start").mkdir()
    climbing = os.path.relpath(ten / "part-0000.tar", tmp_path / "start")
    mount = f"{TARFEED} mount --background --merge {climbing} /dev/stdin '{view}'"
    output_of(run("sh", "-c", f"flock ../lock {mount} <{ten}/part-0002.tar", cwd=tmp_path / "start"))
    (tmp_path / "start").rmdir()
    assert len(read_tree(view)) == 10
    output_of(run("flock", "--nonblock", tmp_path / "lock", "fusermount3", "-u", view))
    with open(ten / "part-0000.tar") as file, tarfeed.mount(f"/dev/fd/{file.fileno()}", view, merge=True):
        assert len(read_tree(view)) == 4


def test_it_leaves_a_later_mount_on_its_folder_alone(ten, view, foreground):
    first = foreground(ten)
    with in_use(view / "part-0000/1/cls"):
        output_of(run("fusermount3", "-uz", view))
        foreground(ten, "--merge")
        first.terminate()
        assert first.wait(60) == 0
    assert (view / "1/cls").read_bytes() == b"1"


def test_in_the_background_it_is_ready_on_return_and_keeps_a_log(ten, view):
    (ten / "part-0001.tar").write_text("no tar")
    told = json.loads(output_of(run(TARFEED, "mount", "--background", "--json", ".", view, cwd=ten)))
    assert (view / "part-0000/2/cls").read_bytes() == b"2"
    assert not (view / "part-0001").is_symlink() and not os.path.exists(view / "part-0001/x")
    assert (told["dir"], told["shards"], os.getsid(told["pid"])) == (str(view), 3, told["pid"])
    output_of(run("fusermount3", "-u", view))
    wait_until(lambda: has_ended(told["pid"]))
    assert "part-0001.tar" in Path(told["log"]).read_text()


def test_in_the_background_a_log_that_goes_to_a_file_stays_there(ten, view, tmp_path):
    (ten / "part-0001.tar").write_text("no tar")
    output_of(run("sh", "-c", f"{TARFEED} mount --background --merge {ten} '{view}' 2>{tmp_path}/log"))
    wait_until(lambda: "part-0001.tar" in (tmp_path / "log").read_text())
    output_of(run("fusermount3", "-u", view))


@pytest.mark.parametrize("options", [[], ["--background"]])
def test_a_wrong_folder_or_source_is_refused_with_the_remedy(ten, view, options):
    for arguments, status, words in [
        ([ten / "part-0000.tar", ten], 2, "it is not empty; name an empty or a new folder"),
        (sorted(ten.iterdir()), 2, "name a folder to mount on, after the sources"),
        ([ten, view / "no/such"], 2, "make the folder that it is to be in"),
        ([ten / "part-{0000..0003}.tar", view], 1, 'part-0003.tar": cannot open it'),
        (["--cache-dir", view / "a/b", ten, view], 2, "would be inside the mount; mount elsewhere"),
        (["pipe:true", view], 2, "cannot be indexed"),
    ]:
        found = refusal(*options, *arguments)
        assert found[0] == status and words in found[1]


def test_a_live_or_stale_mount_is_named_with_a_remedy_that_works(ten, view, foreground):
    server = foreground(ten)
    os.listdir(view)
    assert f'mounted there already; run `fusermount3 -u "{view}"`' in refusal(ten, view)[1]
    server.kill()
    server.wait()
    status, message = refusal(ten, view)
    assert status == 2 and "a stale mount" in message
    output_of(run("sh", "-c", message.split("`")[1]))
    foreground(ten)


@as_root
def test_a_missing_device_or_helper_is_named_with_the_remedy(ten, view):
    without_device = ["unshare", "--mount", "sh", "-c", 'mount -t tmpfs none /dev && exec "$@"', "-"]
    status, message = refusal(ten, view, before=without_device)
    assert status == 1 and "there is no /dev/fuse; run `sudo modprobe fuse`" in message
    unprivileged = ["setpriv", "--bounding-set=-sys_admin", "--inh-caps=-sys_admin"]
    status, message = refusal(ten, view, before=unprivileged, env={"FUSERMOUNT_PATH": view / "none"})
    assert status == 1 and "fusermount3, which was not found; install the fuse3 package" in message


@as_root
@pytest.mark.parametrize("allow_other", [False, True])
def test_only_its_owner_may_enter_unless_others_are_allowed(ten, view, allow_other):
    with tarfeed.mount(ten, view, allow_other=allow_other):
        assert (view / "part-0000/1/cls").read_bytes() == b"1"
        done = run("cat", "part-0000/1/cls", cwd=view, user=NOBODY, group=NOBODY)
    assert (done.stdout, "denied" in done.stderr) == (("1", False) if allow_other else ("", True))


def test_python_unmounts_at_the_end_of_a_with_or_on_close(ten, view, monkeypatch):
    monkeypatch.chdir(view.parent)
    with pytest.raises(KeyError), tarfeed.mount(os.path.relpath(ten), view.name, merge=True) as folder:
        assert folder == view and len(read_tree(folder)) == 10
        raise KeyError
    assert not is_mounted(view)
    mounted = tarfeed.mount([ten / "part-0000.tar"] * 30_000, view)
    assert len(os.listdir(mounted.path)) == 30_000
    mounted.close()
    mounted.close()


def test_python_raises_what_open_would(ten, view):
    with pytest.raises(FileNotFoundError, match="check the path") as raised:
        tarfeed.mount(ten / "none.tar", view)
    assert isinstance(raised.value, tarfeed.Error) and raised.value.shard == str(ten / "none.tar")
    for source, folder, words in [
        (ten, ten, "not empty"),
        ([], view, "is empty"),
        ("", view, "empty string"),
    ]:
        with pytest.raises(ValueError, match=words):
            tarfeed.mount(source, folder)
    with pytest.raises(TypeError, match="merge is 'yes'"):
        tarfeed.mount(ten, view, merge="yes")


def test_a_mount_outlives_a_ctrl_c_but_not_its_program(ten, view):
    code = """
        import os, signal, time
        folder = tarfeed.mount(sys.argv[1], sys.argv[2]).path
        try:
            os.killpg(0, signal.SIGINT)
            time.sleep(60)
        except KeyboardInterrupt:
            print((folder / "part-0000/1/cls").read_text(), flush=True)
        if child := os.fork():
            print(child, flush=True)
            os.kill(os.getpid(), signal.SIGKILL)
        os.closerange(1, 3)
        time.sleep(600)
    """
    read, child = run_python(code, ten, view, start_new_session=True).stdout.split()
    try:
        assert read == "1"
        wait_until(lambda: not is_mounted(view))
    finally:
        os.kill(int(child), signal.SIGKILL)


def test_python_clears_away_a_server_that_was_killed(ten, view):
    mounted = tarfeed.mount(ten, view)
    with mounted:
        mounted._server.kill()
    assert os.listdir(view) == []
