"""A web server's credentials go to that server, and to no other."""

import base64
import json
import ssl
import subprocess

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from store_kit import open_loader

import needs
from fault_proxy import FaultProxy, Reply, forward, refuse, when
from making import take
from tokenlane import ConfigError, Documents, Source, StorageError, tokenize
from tokenlane._storage.origins import is_among

SECRET = "hush-hush"
BASIC = base64.b64encode(f"me:{SECRET}".encode()).decode()
KEY = {"headers": {"X-Key": SECRET}}
OF_A_SESSION = [KEY, {"cookies": {"id": SECRET}}, {"auth": ("me", SECRET)}]
KINDS = [
    *OF_A_SESSION,
    {"params": {"sig": SECRET}},
    *({"client_kwargs": it} for it in OF_A_SESSION),
]


def tells(call):
    return any(it in str([call.target, call.headers]) for it in (SECRET, BASIC))


def redirect_to(endpoint):
    return lambda call: call.send(Reply(302, {"location": endpoint + call.target.split("?")[0]}))


@pytest.fixture
def site(sites):
    return sites("http")


@pytest.fixture
def path(site, folder):
    """Of the data, on both servers."""
    return site.upload(folder).removeprefix(site.proxy.endpoint)


@pytest.fixture
def private(site):
    with FaultProxy(site.proxy.upstream_port) as server:
        server.rule = when(tells, forward, refuse(401))
        yield server


@pytest.fixture
def public(site):
    with FaultProxy(site.proxy.upstream_port) as server:
        yield server
        assert not any(map(tells, server.calls))


@pytest.fixture
def configure(monkeypatch):
    """As FSSPEC_HTTP does, which fsspec reads as it is imported."""
    return lambda it: monkeypatch.setitem(needs.module("fsspec.config").conf, "http", it)


@pytest.mark.parametrize("options", KINDS, ids=lambda it: json.dumps(it)[:30])
def test_a_redirect_takes_nothing_to_another_server(private, public, path, options, reference):
    private.rule = when(tells, redirect_to(public.endpoint), refuse(401))
    with open_loader(private.endpoint + path, options) as loader:
        assert take(loader, 5) == reference[:20]
    assert public.calls


def test_a_redirect_within_the_server_keeps_them(private, path, reference):
    moved = lambda call: call.send(Reply(307, {"location": call.target.removeprefix("/old")}))  # noqa: E731
    private.rule = when(lambda call: call.path.startswith("/old"), moved, private.rule)
    files = [f"{private.endpoint}/old{path}/part-{number}.parquet" for number in range(3)]
    with open_loader(files, KEY) as loader:
        assert take(loader, 5) == reference[:20]


@pytest.mark.parametrize(
    ("url", "is_same"),
    [
        ("http://Example.org:80/a", True),
        ("https://example.org/a", True),
        ("http://example.org:8080/a", False),
        ("http://cdn.example.org/a", False),
        ("http://example.org@other.org/a", False),
        ("http://safe.org/a", False),
        ("https://safe.org:443/a", True),
    ],
)
def test_a_server_is_its_scheme_host_and_port_and_may_move_to_https(url, is_same):
    assert is_among(url, {"http://example.org", "https://safe.org"}) == is_same


@pytest.mark.parametrize("by_fsspec", [False, True])
@pytest.mark.parametrize("place", ["mixture", "list", "index", "local index"])
def test_two_servers_are_refused_before_any_request(
    private, public, path, place, by_fsspec, configure, tmp_path
):
    first, second = public.endpoint + path, private.endpoint + path
    if place == "local index":
        with open_loader(second, KEY) as loader:
            loader.save_index(second := tmp_path / "saved.index")
        private.calls.clear()
    configure(KEY if by_fsspec else {})
    source = {"list": [first, second], "index": second}.get(place, {"a": first, "b": second})
    more = {"index": f"{first}.index"} if place == "index" else {}
    with pytest.raises(ConfigError, match=r"would go to http.*and to http.*each Source its own"):
        open_loader(source, None if by_fsspec else KEY, **more)
    assert not public.calls and not private.calls


@pytest.mark.parametrize("by_fsspec", [False, True])
def test_a_sources_own_options_replace_the_others(private, public, path, by_fsspec, configure):
    configure(KEY if by_fsspec else {})
    sources = {
        "a": Source(private.endpoint + path, 1),
        "b": Source(public.endpoint + path, 1, storage_options={}),
    }
    with open_loader(sources, None if by_fsspec else KEY) as loader:
        assert take(loader, 5) and public.calls


@pytest.mark.parametrize("on_hub", [False, True])
def test_tokenize_refuses_two_servers_before_any_request(private, public, path, on_hub, tmp_path):
    tokenizers = needs.module("tokenizers")
    tokenizer = tmp_path / "tokenizer.json"
    tokenizers.Tokenizer(tokenizers.models.WordLevel({"a": 0}, "a")).save(str(tokenizer))
    inputs = [public.endpoint + path, "hf://datasets/a/b" if on_hub else private.endpoint + path]
    with pytest.raises(ConfigError, match="would go to"):
        tokenize(inputs, tmp_path / "out", tokenizer=tokenizer, eos="a", storage_options=KEY)
    assert not public.calls


def test_origins_says_which_servers_they_are_for(site, private, public, path, reference):
    site.proxy.rule = private.rule
    servers = [it.endpoint for it in (public, private, site.proxy)]
    files = [f"{it}{path}/part-{number}.parquet" for number, it in enumerate(servers)]
    with open_loader(files, KEY | {"origins": servers[1:]}) as loader:
        assert take(loader, 5) == reference[:20]


def test_a_server_that_an_index_names_gets_none(site, private, public, path, tmp_path, reference):
    with open_loader(public.endpoint + path) as loader:
        loader.save_index(tmp_path / "saved.index")
    site.put(f"{site.proxy.endpoint}{path}.index", (tmp_path / "saved.index").read_bytes())
    with open_loader(f"{private.endpoint}{path}.index", KEY) as loader:
        assert take(loader, 5) == reference[:20]


def test_a_local_index_stands_for_its_server(private, path, tmp_path, reference):
    with open_loader(private.endpoint + path, KEY) as loader:
        loader.save_index(tmp_path / "saved.index")
    with open_loader(tmp_path / "saved.index", KEY) as loader:
        assert take(loader, 5) == reference[:20]


def test_rows_to_leave_out_get_them_only_on_the_sources_server(
    site, private, public, path, folder, tmp_path
):
    needs.module("duckdb")
    pq.write_table(pa.table({"_row": [0]}), tmp_path / "bad.parquet")
    site.put(f"{site.proxy.endpoint}{path}.parquet", (tmp_path / "bad.parquet").read_bytes())
    for data, server in [
        (private.endpoint + path, public),
        (private.endpoint + path, private),
        (folder, private),
    ]:
        source = Source(data, without=f"{server.endpoint}{path}.parquet", storage_options=KEY)
        assert len(Documents(source)) == len(Documents(folder)) - 3


def test_a_header_wins_over_netrc_which_serves_without_one(private, path, tmp_path, monkeypatch):
    (tmp_path / "netrc").write_text(f"machine 127.0.0.1 login me password {SECRET}\n")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    for header, options in [
        (f"Basic {BASIC}", {}),
        (SECRET, {"headers": {"Authorization": SECRET}}),
    ]:
        private.calls.clear()
        open_loader(private.endpoint + path, options).close()
        assert {call.headers["authorization"] for call in private.calls} == {header}


def test_a_redirect_from_https_to_http_takes_nothing(site, public, path, tmp_path, monkeypatch):
    request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=site"
    files = ["-out", tmp_path / "certificate", "-keyout", tmp_path / "key"]
    subprocess.run([needs.program("openssl"), *request.split(), *files], check=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(*files[1::2])
    (tmp_path / "netrc").write_text(f"machine 127.0.0.1 login me password {SECRET}\n")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    with FaultProxy(site.proxy.upstream_port, tls=tls) as safe:
        safe.rule = when(tells, redirect_to(public.endpoint), refuse(401))
        open_loader(f"{safe.endpoint}{path}/part-0.parquet", KEY | {"ssl": False}).close()
    assert public.calls


def test_a_refusal_by_another_server_says_that_it_got_none(private, public, path):
    private.rule, public.rule = redirect_to(public.endpoint), refuse(401)
    with pytest.raises(StorageError, match=r"401.*which is sent no credentials"):
        open_loader(private.endpoint + path, KEY)


def test_the_hub_gets_none_of_fsspecs(sites, folder, configure):
    hub = sites("hub")
    configure(KEY)
    with open_loader(hub.upload(folder), hub.options) as loader:
        assert take(loader, 5)
    assert hub.proxy.calls and not any(map(tells, hub.front.calls + hub.proxy.calls))


def test_a_password_is_for_one_host():
    with pytest.raises(ConfigError, match=r"go to ftp://127.0.0.1:8 and to ftp://127.0.0.1:9\."):
        open_loader(["ftp://127.0.0.1:9/a", "ftp://127.0.0.1:8/a"], {"password": SECRET})


@pytest.fixture
def logins(folder, monkeypatch):
    """Stands in for the FTP and SSH drivers, and gives each host with the password it was sent."""
    fsspec, seen = needs.module("fsspec"), set()
    memory = fsspec.filesystem("memory")

    class Host(type(memory)):
        def __init__(self, host, password=None, **options):
            super().__init__(**options)
            seen.add((host, password))

        @staticmethod
        def _get_kwargs_from_urls(url):
            return {"host": url.split("/")[2]}

        @classmethod
        def _strip_protocol(cls, path):
            return fsspec.utils.infer_storage_options(path)["path"].rstrip("/")

    registry = needs.module("fsspec.registry")._registry
    for protocols in (("ftp",), ("sftp", "ssh")):
        driver = type("Driver", (Host,), {"protocol": protocols})
        for name in protocols:
            monkeypatch.setitem(registry, name, driver)
    memory.put(f"{folder}/", "/corpus", recursive=True)
    yield seen
    memory.rm("/corpus", recursive=True)


def give_fsspec(monkeypatch, scheme, **settings):
    monkeypatch.setitem(needs.module("fsspec.config").conf, scheme, settings)


@pytest.mark.parametrize(("first", "second"), [("ftp", "ftp"), ("sftp", "sftp"), ("sftp", "ssh")])
def test_fsspecs_password_is_for_one_host_too(logins, monkeypatch, first, second):
    one, other = f"{first}://127.0.0.1:8/corpus", f"{second}://127.0.0.1:9/corpus"
    give_fsspec(monkeypatch, first, password=SECRET)
    for source in ([one, other], {"a": one, "b": other}, Source(one, without=f"{other}.csv")):
        with pytest.raises(ConfigError, match=r"FSSPEC_.*:8 and to .*:9\. Give each") as caught:
            open_loader(source)
        assert SECRET not in str(caught.value) and not logins
    with open_loader({"a": Source(one, 1), "b": Source(other, 1, storage_options={})}) as loader:
        assert take(loader, 5)
    assert logins == {("127.0.0.1:8", SECRET), ("127.0.0.1:9", None)}


def test_the_password_in_a_variable_is_for_one_host(monkeypatch):
    monkeypatch.setenv("FSSPEC_FTP", json.dumps({"password": SECRET}))
    with pytest.raises(ConfigError, match="FSSPEC_FTP"):
        Documents(["ftp://127.0.0.1:9/a", "ftp://127.0.0.1:8/a"])


def test_fsspecs_other_settings_serve_many_hosts(logins, monkeypatch):
    give_fsspec(monkeypatch, "sftp", username="me", key_filename="id_ed25519")
    open_loader({"a": "sftp://127.0.0.1:8/corpus", "b": "sftp://127.0.0.1:9/corpus"}).close()


def test_a_host_that_an_index_on_the_web_names_gets_no_password(
    logins, monkeypatch, site, path, tmp_path
):
    with open_loader("ftp://127.0.0.1:9/corpus") as loader:
        loader.save_index(tmp_path / "saved.index")
    site.put(url := f"{site.proxy.endpoint}{path}.index", (tmp_path / "saved.index").read_bytes())
    give_fsspec(monkeypatch, "ftp", password=SECRET)
    with pytest.raises(ConfigError, match="FSSPEC_FTP"):
        Documents(url)
    assert logins == {("127.0.0.1:9", None)}
    assert len(Documents(tmp_path / "saved.index")[0]) and ("127.0.0.1:9", SECRET) in logins
