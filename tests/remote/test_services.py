"""Servers with the quotas, stalls, expiring keys and certificates of real ones. All are on loopback, with made-up keys."""

import base64
import gzip
import json
import re
import ssl
import subprocess
import time
from datetime import datetime, timedelta, timezone
from urllib.parse import parse_qs, unquote, urlencode

import pytest
import tarfeed
from huggingface_hub import HfApi
from support import NUMBER, command, counted, flat, run_python, wait_until, write_blobs, write_numbers
from web_server import WebServer, sent

HUB = "hf://datasets/me/set"


@pytest.fixture
def shard(tmp_path):
    """The name of a shard of the numbers 0 to 4, in the folder `data`."""
    write_numbers(tmp_path / "data", [5])
    return "data/part-0000.tar"


def last_part(request):
    return request.path.rpartition("/")[2]


def test_the_hub_is_asked_once_for_each_shard_and_without_a_range(tmp_path, web):
    command("index", write_blobs(tmp_path / "data", 3, 40, 40_000))

    def link(request):
        return f"{web.url}/data/{last_part(request)}?{urlencode({'range': request.headers.get('range', '')})}"

    def download(request):
        bound = parse_qs(request.query).get("range")
        return 403 if bound and bound != [request.headers.get("range")] else None

    with WebServer(tmp_path) as hub:
        hub.fault, web.fault = lambda request: (302, {"Location": link(request)}), download
        data = tarfeed.open(f"{HUB}/manifest.json", storage_options={"hf_endpoint": hub.url})
        assert sorted(flat(tarfeed.Loader(data, NUMBER, batch_size=8, shuffle="full"))) == list(range(120))
        asked = [request.path for request in hub.take()]
        assert len(asked) == len(set(asked)) == 7 and len(web.take()) > 100

        web.fault = lambda request: 503 if len(web.requests) == 1 else None
        assert counted([data[7]]) == [7] and not hub.take()


def test_a_bucket_of_the_hub_is_read_as_its_own_library_asks(tmp_path, web):
    (tmp_path / "a").mkdir()
    write_numbers(tmp_path / "a/b", [2, 3])
    names = ["a/b/part-0000.tar", "a/b/part-0001.tar", "a/b/part-below/other.tar", "a/bb/other.tar"]

    def answer(request):
        start, _, prefix = unquote(request.path).partition("/tree/")
        if start == "api/buckets/me/mine" and request.query.lower() == "recursive=true":
            files = [{"type": "file", "path": it, "size": 1, "xetHash": "0"} for it in names]
            return 200, {}, json.dumps([it for it in files if it["path"].startswith(prefix)]).encode()
        return 302, {"Location": f"{web.url}/{request.path.removeprefix('buckets/me/mine/resolve/')}"}

    with WebServer(tmp_path) as hub:
        hub.fault, options = answer, {"hf_endpoint": hub.url}
        assert len(list(HfApi(hub.url, token=False).list_bucket_tree("me/mine", "a/b/", recursive=True))) == 3
        [theirs] = hub.take()
        for source in ("hf://buckets/me/mine/a/b/", "hf://buckets/me/mine/a/b/part-*"):
            assert counted(tarfeed.open(source, storage_options=options)) == list(range(5))
        assert theirs.path in [request.path for request in hub.take()]


def test_a_spent_quota_is_waited_for_unless_that_passes_the_deadline(shard, web):
    asked = []

    def ration(request):
        asked.append(time.monotonic())
        return (429, {"RateLimit": '"resolvers";r=0;t=1'}) if len(asked) == 1 else None

    web.fault = ration
    assert len(tarfeed.open(f"{web.url}/{shard}")) == 5 and asked[1] - asked[0] >= 1
    asked.clear()
    with pytest.raises(tarfeed.Error, match="quota of requests is spent for the next 1 s"):
        tarfeed.open(f"{web.url}/{shard}", storage_options={"deadline": 0.5})
    assert len(asked) == 1


def test_the_hubs_tokens_revisions_and_refusals(tmp_path, web, monkeypatch):
    def request_for(source="@refs/pr/3/a.tar"):
        with pytest.raises(tarfeed.Error, match="ask for access"):
            tarfeed.open(HUB + source)
        return web.take()[0]

    web.fault = lambda request: (403, {"X-Error-Code": "GatedRepo"})
    (tmp_path / "hf").mkdir()
    for name, value in {"HF_ENDPOINT": web.url, "HOME": str(tmp_path), "HF_HOME": "~/hf"}.items():
        monkeypatch.setenv(name, value)
    assert request_for().path == "datasets/me/set/resolve/refs/pr/3/a.tar"
    assert request_for("@refs/pr/3/data/").path == "api/datasets/me/set/tree/refs/pr/3/data"
    for saved, expected in [("\n", None), ("hf_saved\n", "Bearer hf_saved")]:
        (tmp_path / "hf/token").write_text(saved)
        assert request_for().headers.get("authorization") == expected
    monkeypatch.setenv("HUGGING_FACE_HUB_TOKEN", "hf_old")
    assert request_for().headers["authorization"] == "Bearer hf_old"
    monkeypatch.setenv("HF_HUB_DISABLE_IMPLICIT_TOKEN", "1")
    assert "authorization" not in request_for().headers
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    with pytest.raises(ValueError, match="HF_HUB_OFFLINE"):
        tarfeed.open(f"{HUB}/a.tar")


def test_a_silent_target_of_a_redirect_is_left_for_a_new_one(shard, tmp_path, web):
    with WebServer(tmp_path) as first, WebServer(tmp_path) as second:
        targets = [first]
        web.fault = lambda request: (302, {"Location": f"{targets[-1].url}/{request.path}"})
        data = tarfeed.open(f"{web.url}/{shard}", storage_options={"timeout": 0.2, "deadline": 20})
        first.fault = lambda request: "silence"
        targets.append(second)
        assert counted([data[3]]) == [3] and second.take()


def test_a_dripping_reply_goes_on_over_a_new_connection_and_not_for_ever(tmp_path, web):
    write_blobs(tmp_path / "data", 1, 3, 40_000)
    data = tarfeed.open(f"{web.url}/data/part-0000.tar", storage_options={"timeout": 0.4, "deadline": 1})
    web.take()
    web.fault = lambda request: "drip" if len(web.requests) == 1 else None
    assert data[1]["bin"] == tarfeed.open(tmp_path / "data")[1]["bin"]
    first, second = web.take()
    assert first.start < second.start < first.start + 100
    web.fault = lambda request: "drip"
    with pytest.raises(tarfeed.Error, match="less than 1 KiB a second"):
        data[2]


def test_a_manifest_may_come_compressed_or_be_a_plain_list(tmp_path, web, read):
    write_numbers(tmp_path / "data", [2, 3])
    names = ["part-0000.tar", "part-0001.tar"]
    (tmp_path / "data/list.json").write_text(json.dumps(names))
    sizes = gzip.compress(json.dumps(dict(zip(names, [2, 3], strict=True))).encode())
    web.fault = lambda request: (
        (200, {"Content-Encoding": "gzip"}, sizes) if "sizes" in request.path else None
    )
    for source in (f"{web.url}/data/sizes.json", f"{web.url}/data/list.json", tmp_path / "data/list.json"):
        assert counted(read(source)) == list(range(5))


def test_compressed_shards_past_the_cache_are_not_downloaded_over_and_over(tmp_path, web):
    for path in write_numbers(tmp_path / "data", [50] * 16).iterdir():
        path.with_suffix(".tar.gz").write_bytes(gzip.compress(path.read_bytes()))
        path.unlink()
    data = tarfeed.open(f"{web.url}/data/part-{{0000..0015}}.tar.gz", cache_size=400_000)
    assert flat(tarfeed.Loader(data, NUMBER, batch_size=10, steps=80 * 4)) == list(range(800)) * 4
    web.take()
    with pytest.raises(tarfeed.Error, match=r"over and over; raise cache_size"):
        list(tarfeed.Loader(data, NUMBER, batch_size=10, shuffle=True))
    assert len(web.take()) <= 3 * 16


def test_a_rank_of_many_fetches_whole_windows(tmp_path, web):
    command("index", write_blobs(tmp_path / "data", 1, 1024, 40_000))
    (tmp_path / "data/many.json").write_text(
        json.dumps({"shardlist": [{"url": "part-0000.tar", "nsamples": 1024}] * 192})
    )
    fields, share = (tarfeed.Bytes("bin"),), {"rank": 0, "world_size": 64}
    loader = tarfeed.Loader(
        f"{web.url}/data/many.json", fields, batch_size=64, shuffle="window", epochs=1, **share
    )
    blobs = [blob for (batch,) in loader for blob in batch]
    requests = [request for request in web.take() if request.path.endswith(".tar")]
    assert (
        len(blobs) == 3072 and len(requests) < len(blobs) / 9 and sent(requests) < 1.1 * sum(map(len, blobs))
    )


@pytest.fixture
def s3(shard, web, tmp_path, monkeypatch):
    """A server that takes the keys in its `valid`, and a home with no other credentials."""

    def check(request):
        key = re.search(r"Credential=([^/]+)/", request.headers.get("authorization", ""))
        return None if key and key[1] in web.valid else (400, {}, b"<Error><Code>ExpiredToken</Code></Error>")

    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_ENDPOINT_URL"):
        monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_METADATA_ENDPOINT", "http://127.0.0.1:9")
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
    web.fault, web.valid = check, {"FIRST"}
    web.configure = (tmp_path / "config").write_text
    web.open = lambda **options: tarfeed.open(
        f"s3://{shard}", storage_options={"endpoint_url": web.url} | options
    )
    return web


def keys(name, end="2099-01-01T00:00:00Z"):
    return json.dumps({"Version": 1, "AccessKeyId": name, "SecretAccessKey": "made-up", "Expiration": end})


def program(folder, name, script, monkeypatch):
    (folder / name).write_text(f"#!/bin/sh\n{script}\n")
    (folder / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{folder}:/bin:/usr/bin")


def test_expired_keys_are_read_again(s3):
    s3.configure("[default]\naws_access_key_id = FIRST\naws_secret_access_key = made-up")
    data, s3.valid = s3.open(), {"SECOND"}
    with pytest.raises(tarfeed.Error, match=r"ExpiredToken.*sign in again"):
        data[1]
    s3.configure("[default]\naws_access_key_id = SECOND\naws_secret_access_key = made-up")
    assert counted(data) == list(range(5))


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ("credential_process = aws 'by hand'", "by hand"),
        ("sso_session = work", "configure export-credentials --format=process --profile=job"),
        (
            "role_arn = r\naws_access_key_id = BASE\naws_secret_access_key = x",
            "configure export-credentials --format=process --profile=job",
        ),
    ],
)
def test_a_profile_signs_in_through_its_program_once_and_again_when_that_expires(
    s3, tmp_path, monkeypatch, settings, words
):
    program(tmp_path, "aws", f'echo "$*" >> {tmp_path}/calls; cat {tmp_path}/keys', monkeypatch)
    monkeypatch.setenv("AWS_DEFAULT_PROFILE", "job")
    s3.configure(f"[profile job]\n{settings}")
    with pytest.raises(tarfeed.Error, match=r"the credentials come from .* failed .*No such file"):
        s3.open()
    (tmp_path / "calls").unlink()

    (tmp_path / "keys").write_text(keys("FIRST"))
    assert counted(data := s3.open()) == list(range(5))
    (tmp_path / "keys").write_text(keys("SECOND"))
    s3.valid = {"SECOND"}
    assert counted(data) == list(range(5)) and (tmp_path / "calls").read_text().splitlines() == [words] * 2


def test_keys_near_their_end_are_renewed_before_any_request_is_refused(s3, tmp_path, monkeypatch):
    program(tmp_path, "issue", f"cat {tmp_path}/keys", monkeypatch)
    s3.configure("[default]\ncredential_process = issue")
    (tmp_path / "keys").write_text(
        keys("FIRST", (datetime.now(timezone.utc) + timedelta(seconds=200)).isoformat())
    )
    data, s3.valid = s3.open(), {"FIRST", "SECOND"}
    (tmp_path / "keys").write_text(keys("SECOND"))
    wait_until(lambda: data[0] and "Credential=SECOND/" in s3.take()[-1].headers["authorization"])


def test_a_containers_service_and_a_profiles_endpoint_for_s3(s3, shard, tmp_path, monkeypatch):
    s3.configure(
        "[default]\nservices = own\nendpoint_url = http://127.0.0.1:9\n[services own]\n"
        f"s3 =\n  endpoint_url = {s3.url}\nsts =\n  endpoint_url = http://127.0.0.1:9\n"
    )
    with WebServer(tmp_path) as service:
        service.fault = lambda request: (
            (200, {}, keys("FIRST").encode()) if request.headers["authorization"] == "pod" else 403
        )
        monkeypatch.setenv("AWS_CONTAINER_CREDENTIALS_FULL_URI", service.url)
        monkeypatch.setenv("AWS_CONTAINER_AUTHORIZATION_TOKEN", "pod")
        assert counted(tarfeed.open(f"s3://{shard}")) == list(range(5)) and len(service.take()) == 1


def test_throttling_is_tried_again(s3):
    faults = iter([(400, {}, b"<Error><Code>Throttling</Code></Error>")] * 2)
    s3.fault = lambda request: next(faults, None)
    assert len(s3.open(key="FIRST", secret="made-up")) == 5


def test_googles_tokens_and_kinds_of_credentials(shard, web, tmp_path, monkeypatch):
    def authorizations(**options):
        assert len(tarfeed.open(f"gs://{shard}", storage_options={"endpoint_url": web.url} | options)) == 5
        return {
            (request.headers.get("authorization"), request.headers["accept-encoding"])
            for request in web.take()
        }

    (federated := tmp_path / "federated.json").write_text('{"type": "external_account"}')
    program(tmp_path, "gcloud", 'basename "$GOOGLE_APPLICATION_CREDENTIALS"', monkeypatch)
    assert authorizations(token=str(federated)) == {("Bearer federated.json", "gzip")}
    monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(federated))
    assert authorizations() == {("Bearer federated.json", "gzip")}
    assert authorizations(token="ya29.made-up") == {("Bearer ya29.made-up", "gzip")}
    assert authorizations(anonymous=True) == {(None, "gzip")}


def test_azures_own_names(shard, web, monkeypatch):
    def signers(**options):
        assert len(tarfeed.open(f"az://{shard}", storage_options=options)) == 5
        return {request.headers["authorization"].partition(":")[0] for request in web.take()}

    key = base64.b64encode(b"made up").decode()
    string = f"DefaultEndpointsProtocol=http;AccountName=one;AccountKey={key};BlobEndpoint={web.url}"
    assert signers(connection_string=string) == {"SharedKey one"}
    monkeypatch.setenv("AZURE_STORAGE_CONNECTION_STRING", string)
    assert signers() == {"SharedKey one"}
    monkeypatch.delenv("AZURE_STORAGE_CONNECTION_STRING")
    monkeypatch.setenv("AZURE_STORAGE_ACCOUNT", "two")
    monkeypatch.setenv("AZURE_STORAGE_KEY", key)
    assert signers(endpoint_url=web.url) == {"SharedKey two"}


@pytest.mark.parametrize(
    ("scheme", "option"), [("gs", "requester_pays"), ("az", "profile"), ("s3", "account_name")]
)
def test_an_option_that_a_provider_would_ignore_is_refused(shard, web, scheme, option):
    with pytest.raises(ValueError, match="means nothing to"):
        tarfeed.open(
            f"{scheme}://{shard}", storage_options={"endpoint_url": web.url, "anon": True, option: "true"}
        )


def certificate(path, address="127.0.0.1"):
    """One that signs itself and can be an authority, as `openssl req -x509` makes it by default."""
    words = f"openssl req -x509 -nodes -subj /CN={path.stem} -newkey ec -pkeyopt ec_paramgen_curve:prime256v1".split()
    words += ["-addext", f"subjectAltName=IP:{address}", "-out", path, "-keyout", path.with_suffix(".key")]
    subprocess.run(words, check=True, capture_output=True)
    (tls := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)).load_cert_chain(path, path.with_suffix(".key"))
    return tls


def test_a_certificate_that_signs_itself_is_trusted_only_where_it_is_named(shard, tmp_path):
    own, other, misnamed = (tmp_path / f"{name}.pem" for name in ("own", "other", "misnamed"))
    certificate(other)
    code = """
        for url in sys.argv[2:]:
            try:
                print(len(tarfeed.open(url, storage_options={"endpoint_url": sys.argv[1], "anon": True})))
            except tarfeed.Error as error:
                print("untrusted" if "not trusted" in str(error) else error)
    """

    def results(server, variable, bundle):
        urls = [f"{server.url}/{shard}", f"s3://{shard}"]
        return run_python(code, server.url, *urls, env={variable: bundle}).stdout.split()

    with (
        WebServer(tmp_path, certificate(own)) as server,
        WebServer(tmp_path, certificate(misnamed, "127.0.0.2")) as wrong,
    ):
        assert (
            results(server, "SSL_CERT_FILE", own) == results(server, "REQUESTS_CA_BUNDLE", own) == ["5", "5"]
        )
        assert results(server, "AWS_CA_BUNDLE", own) == ["untrusted", "5"]
        assert (
            results(server, "SSL_CERT_FILE", other)
            == results(wrong, "SSL_CERT_FILE", misnamed)
            == ["untrusted"] * 2
        )


def test_a_key_that_cannot_be_named_spoils_a_listing_only_if_it_may_be_a_shard(shard, web):
    def listed(odd):
        details = "<Size>1</Size><LastModified>2026-01-01T00:00:00Z</LastModified>"
        entries = "".join(f"<Contents><Key>{key}</Key>{details}</Contents>" for key in (odd, shard))
        page = f"<ListBucketResult>{entries}<CommonPrefixes><Prefix>a//</Prefix></CommonPrefixes></ListBucketResult>"
        web.fault = lambda it: (
            (200, {}, page.replace("data/", "").encode()) if "list-type" in it.query else None
        )
        return len(tarfeed.open("s3://data/", storage_options={"endpoint_url": web.url, "anon": True}))

    assert listed("logs//a.txt") == 5
    with pytest.raises(tarfeed.Error, match="empty path segment"):
        listed("more//a.tar")


def test_names_are_escaped_in_a_wids_file_on_the_web_and_not_in_our_own(tmp_path, web):
    for name, count in [("a b.tar", 2), ("a%20b.tar", 3)]:
        (write_numbers(tmp_path / "data", [count]) / "part-0000.tar").rename(tmp_path / name)
    for version, count in [({}, 2), ({"tarfeed_version": 1}, 3)]:
        (tmp_path / "x.json").write_text(
            json.dumps({"shardlist": [{"url": "a%20b.tar", "nsamples": count}]} | version)
        )
        assert counted(tarfeed.open(f"{web.url}/x.json")) == list(range(count))
