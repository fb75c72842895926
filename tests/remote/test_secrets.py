"""Where credentials go, what is shown of commands, and who can read the caches. All servers are on loopback."""

import gzip
import json
import os
import pickle
import ssl
import time

import pytest
import tarfeed
from support import TARFEED, command, counted, output_of, run, run_python, tar_bytes, write_tar
from web_server import WebServer

MEMBERS = [(f"{n}.cls", b"%d" % n) for n in range(3)]
S3 = {"key": "dummy", "secret": "dummy", "token": "SECRET"}


def to(url, status=302):
    return status, {"Location": url}


def secret_headers(server):
    names = ("authorization", "x-amz-security-token", "referer")
    return {name for request in server.take() for name in names if name in request.headers}


@pytest.mark.parametrize("status", [301, 302, 303, 307, 308])
@pytest.mark.parametrize("kind", ["password", "hub", "s3"])
def test_credentials_follow_redirects_only_within_their_origin(tmp_path, web, kind, status):
    write_tar(tmp_path / "a.tar", MEMBERS)
    source, options = {
        "password": (web.url.replace("//", "//me:SECRET@") + "/a.tar", {}),
        "hub": ("hf://datasets/me/set/a.tar", {"hf_endpoint": web.url, "hf_token": "SECRET"}),
        "s3": ("s3://bucket/a.tar", S3 | {"endpoint_url": web.url}),
    }[kind]

    def hopping(last):
        def answer(request):
            if request.path.endswith(".tfi"):
                return 404
            return to(last if request.path == "hop" else "/hop", status) if request.query != "here" else None

        return answer

    with WebServer(tmp_path) as other:
        web.fault, other.fault = hopping(f"{other.url}/first"), hopping("/a.tar?here")
        assert counted(tarfeed.open(source, storage_options=options)) == [0, 1, 2]
        assert all("authorization" in request.headers for request in web.take())
        assert any("range" in request.headers for request in other.requests) and not secret_headers(other)


def test_a_loop_of_redirects_ends(web):
    web.fault = lambda request: to("/a.tar")
    with pytest.raises(tarfeed.Error, match="redirects more than 10 times"):
        tarfeed.open(f"{web.url}/a.tar")


def test_https_never_falls_to_http(tmp_path, web):
    write_tar(tmp_path / "a.tar", MEMBERS)
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    extensions = ["-addext", "subjectAltName=IP:127.0.0.1", "-addext", "basicConstraints=critical,CA:FALSE"]
    making = ["req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=test", *extensions]
    output_of(run("openssl", *making, "-keyout", key, "-out", certificate))
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    with WebServer(tmp_path, context) as secure:
        secure.fault = lambda request: to(f"{web.url}/a.tar") if request.path == "moved.tar" else None
        code = "print(len(tarfeed.open(sys.argv[1] + '/a.tar'))); tarfeed.open(sys.argv[1] + '/moved.tar')"
        done = run_python(code, secure.url, env={"SSL_CERT_FILE": certificate})
    assert done.stdout == "3\n" and "from HTTPS to plain HTTP" in done.stderr and not web.requests


def test_a_containers_token_goes_through_no_proxy(tmp_path, web):
    answer = {"AccessKeyId": "a", "SecretAccessKey": "b", "Token": "c", "Expiration": "2099-01-01T00:00:00Z"}
    (tmp_path / "credentials").write_text(json.dumps(answer))
    (tmp_path / "token").write_text("SECRET")
    with WebServer(tmp_path) as proxy:
        proxy.fault = lambda request: 403
        env = {
            "HTTP_PROXY": proxy.url,
            "AWS_ACCESS_KEY_ID": "",
            "AWS_SECRET_ACCESS_KEY": "",
            "AWS_CONTAINER_CREDENTIALS_FULL_URI": f"{web.url}/credentials",
            "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE": tmp_path / "token",
            "AWS_METADATA_ENDPOINT": "http://127.0.0.1:9",
        }
        assert "403" in run(TARFEED, "info", "s3://bucket/a.tar", env=env).stderr
        assert {request.headers["authorization"] for request in web.requests} == {"SECRET"}
        assert proxy.requests and all(request.path.endswith("/bucket/a.tar") for request in proxy.requests)


@pytest.mark.parametrize(
    "program",
    [
        "true -su me:SECRET",
        "true -H 'x-api-key: SECRET'",
        "KEY='a SECRET b' true",
        "true 'a::SECRET'",
        "true -u me::SECRET",
    ],
)
def test_a_command_is_never_shown_in_full(tmp_path, program, caplog):
    data = tarfeed.stream(f"pipe:{program}; cat {write_tar(tmp_path / 'a.tar', MEMBERS)}")
    loader = tarfeed.Loader(data, batch_size=2)
    shown = [
        *data,
        data,
        pickle.loads(pickle.dumps(data)).graph(),
        loader.graph(),
        loader.read(),
        loader.state_dict(),
    ]
    assert shown[0]["__url__"] == "pipe:true#0" and "pipe:true" in str(data.graph())
    for failing in (tarfeed.stream, tarfeed.open, tarfeed.ShardWriter):
        for rest in ("; exit 22", " {1..", "; echo no shard"):
            with pytest.raises((tarfeed.Error, ValueError)) as raised:
                list(failing(f"pipe:{program}{rest}"))
            shown += [raised.value, getattr(raised.value, "shard", None)]
    list(tarfeed.stream(f"pipe:{program}; echo no shard", on_error="skip"))
    shown += [caplog.text, run(TARFEED, "info", f"pipe:{program}").stderr]
    assert "SECRET" not in str(list(map(str, shown)))


@pytest.mark.parametrize(
    ("first", "second", "is_same"),
    [
        *((f"{name}=1", f"{name}=2", False) for name in ("skip", "token", "st", "expires", "x-amz-part")),
        ("X-Amz-Signature=a&X-Amz-Date=1", "X-Amz-Signature=b&X-Amz-Date=2", True),
        ("sv=1&sig=a&se=1", "sv=1&sig=b&se=2", True),
        ("sv=1&sig=a&skip=1", "sv=1&sig=a&skip=2", False),
    ],
)
def test_the_cache_tells_objects_apart_by_all_of_a_query_but_its_signature(
    tmp_path, web, first, second, is_same
):
    labels = []
    for label, query in enumerate((first, second)):
        os.utime(write_tar(tmp_path / "a.tar", [("a.cls", b"%d" % label)]), (1e9, 1e9))
        labels.append(tarfeed.open(f"{web.url}/a.tar?{query}", cache_dir=tmp_path / "kept")[0]["cls"])
    assert labels == [b"0", b"0" if is_same else b"1"]


def open_to_others(*folders):
    return [
        path for folder in folders for path in [folder, *folder.rglob("*")] if path.stat().st_mode & 0o077
    ]


def test_caches_are_private_also_those_that_were_open(tmp_path, web, cache):
    (tmp_path / "a.tar.gz").write_bytes(gzip.compress(tar_bytes(MEMBERS)))
    write_tar(tmp_path / "b.tar", MEMBERS)

    def fill():
        list(tarfeed.open(tmp_path / "a.tar.gz"))
        list(tarfeed.open(f"{web.url}/b.tar", cache_dir=tmp_path / "kept"))

    fill()
    (fetched,) = tmp_path.glob("kept/*.fetched")
    assert list(cache.parent.glob("shards/*.unpacked")) and not open_to_others(
        cache.parent, tmp_path / "kept"
    )
    cache.parent.chmod(0o755)
    fetched.chmod(0o644)
    fill()
    assert not open_to_others(cache.parent, tmp_path / "kept")


def test_an_index_beside_a_private_shard_is_private(tmp_path):
    write_tar(tmp_path / "a.tar", MEMBERS).chmod(0o600)
    write_tar(tmp_path / "b.tar", MEMBERS).chmod(0o444)
    command("index", tmp_path, umask=0o022)
    assert [(tmp_path / f"{name}.tar.tfi").stat().st_mode & 0o777 for name in "ab"] == [0o600, 0o644]


def test_the_index_cache_drops_what_was_used_longest_ago(tmp_path, cache):
    def age(path, days):
        os.utime(path, (time.time() - days * 86400,) * 2)

    used = write_tar(tmp_path / "used.tar", MEMBERS)
    tarfeed.open(used)
    age(*cache.iterdir(), 100)
    tarfeed.open(used)
    (kept,) = cache.iterdir()
    free = os.statvfs(cache).f_bavail * os.statvfs(cache).f_frsize
    # These take no room on the disk. One fits in a tenth of it, and two do not.
    for name, days, size in [("recent", 2, free // 15), ("older", 3, free // 15)]:
        with (cache / name).open("wb") as file:
            file.truncate(size)
        age(cache / name, days)
    tarfeed.open(write_tar(tmp_path / "new.tar", MEMBERS))
    assert kept.exists() and (cache / "recent").exists() and not (cache / "older").exists()
    age(cache / "recent", 91)
    tarfeed.open(write_tar(tmp_path / "newer.tar", MEMBERS))
    assert len(list(cache.iterdir())) == 3
