"""What is particular to plain HTTP."""

import functools
import http.server
import re
import threading
from urllib.parse import quote, unquote

import pytest
from store_kit import open_loader, rows_until_error

import making
from fault_proxy import Reply, altered, refuse, when
from making import take
from tokenlane import ConfigError, Source, StorageError
from tokenlane.cli import main


@pytest.fixture
def site(sites):
    return sites("http")


def test_a_server_that_ignores_range_is_refused(folder):
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=folder)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            with pytest.raises(StorageError, match=r"part-\d\.parquet: .*ignores Range.*Download"):
                open_loader(f"http://127.0.0.1:{server.server_port}")
        finally:
            server.shutdown()


def test_a_server_with_no_folder_pages_needs_a_list(site, folder, reference):
    url = site.upload(folder)
    site.proxy.rule = when(lambda call: not call.path.endswith(".parquet"), refuse(404))
    with pytest.raises(StorageError, match="Give a list of the files' URLs"):
        open_loader(f"{url}/*.parquet")
    with open_loader([f"{url}/part-{number}.parquet" for number in range(3)]) as loader:
        assert take(loader, 5) == reference[:20]


@pytest.mark.parametrize("link", [quote, lambda path: quote(path) + "?download=1"])
def test_links_count_however_they_are_encoded(site, tmp_path, link):
    for number, name in enumerate(["lang=en", "c++", "(v2)", "a,b", "x y", "set.parquet"]):
        making.write(tmp_path / "in" / name / "a.parquet", [[number]])
    url = site.upload(tmp_path / "in")

    def encode_again(reply):
        if reply.headers.get("content-type", "").startswith("text/html"):
            page = re.sub('(?<=href=")[^"]*', lambda it: link(unquote(it[0])), reply.body.decode())
            reply.body = page.encode()

    site.proxy.rule = altered(encode_again)
    assert making.read_documents(url) == making.read_documents(tmp_path / "in")


# What servers put before the files, and how they link to one.
PAGES = {
    "nginx": ('<a href="../">../</a>', '<a href="{quoted}">{name}</a> 02-Jan 1K'),
    "Apache": ('<a href="?C=N;O=D">Name</a><a href="/">Parent</a>', '<a href="{escaped}">x</a>'),
    "Caddy": (
        '<a href="..">Up</a><a href="https://caddy.invalid">',
        '<a\n href="./{quoted}">x</a>',
    ),
    "IIS": ('<A HREF="/">[To Parent Directory]</A>', '<A HREF="{folder}/{escaped}">{name}</A>'),
    "minified": ("<!-- <a href=old.parquet> --><a href=#top>", "<a href={quoted}>x</a>"),
}


@pytest.mark.parametrize("server", PAGES)
def test_the_pages_of_common_servers_are_read(site, tmp_path, server):
    names = ["a.parquet", "it's.parquet", "a&b.parquet", "é z.parquet"]
    for number, name in enumerate(names):
        making.write(tmp_path / "in" / name, [[number]])
    url, (head, link) = site.upload(tmp_path / "in"), PAGES[server]
    folder = url.removeprefix(site.proxy.endpoint)
    page = head + "".join(
        link.format(
            name=it, quoted=quote(it), escaped=quote(it, "'&").replace("&", "&amp;"), folder=folder
        )
        for it in names
    )
    reply = Reply(200, {"content-type": "text/html; charset=utf-8"}, page.encode())
    site.proxy.rule = when(lambda call: call.path.endswith("/"), lambda call: call.send(reply))
    assert making.read_documents(f"{url}/*") == making.read_documents(tmp_path / "in")


@pytest.mark.parametrize("page", [b"Back soon.", b'<a href="help">Sign in</a>'])
@pytest.mark.parametrize("ending", ["", "/*.parquet", "/part-1.parquet"])
def test_a_web_page_in_a_files_place_is_no_folder(site, folder, page, ending):
    url = site.upload(folder)
    reply = Reply(200, {"content-type": "text/html"}, page)
    site.proxy.rule = when(lambda call: "part-1" in call.path, lambda call: call.send(reply))
    with pytest.raises(StorageError, match=r"part-1\.parquet: .*sent a web page.*sign in"):
        open_loader(url + ending)


def test_a_web_page_in_place_of_a_folders_is_no_empty_folder(site, folder):
    url = site.upload(folder)
    reply = Reply(200, {"content-type": "text/html"}, b"Back soon.")
    site.proxy.rule = when(lambda call: call.path.endswith("/"), lambda call: call.send(reply))
    with pytest.raises(StorageError, match="sent a web page"):
        open_loader(url)


def test_no_message_shows_a_proxys_password(site):
    proxy = site.proxy.endpoint.replace("://", "://me:hush@")
    with pytest.raises(StorageError, match=r"ProxyError.*proxy variables") as caught:
        open_loader("https://127.0.0.1:9/a", {"proxy": proxy})
    assert "hush" not in str(caught.value)


def test_a_token_may_come_from_a_file_or_from_fsspecs_settings(site, folder, monkeypatch):
    url = site.upload(folder)
    site.proxy.rule = when(lambda call: call.headers.get("x-key") != "hush", refuse(401))
    open_loader(url, {"headers": {"X-Key": "hush\n"}}).close()
    monkeypatch.setenv("FSSPEC_HTTP", '{"headers": {"X-Key": "hush"}}')
    open_loader(url).close()


def test_a_source_keeps_its_options_when_it_moves_to_a_disk(folder, reference):
    options = {"headers": {"X-Key": "hush"}}
    with open_loader(Source(folder, storage_options=options)) as loader:
        assert take(loader, 5) == reference[:20]
    with pytest.raises(ConfigError, match="No URL is read with these options"):
        open_loader(folder, options)


def forget_version(reply):
    for name in ("etag", "last-modified"):
        reply.headers.pop(name, None)


def test_with_no_version_the_size_and_the_content_hash_are_checked(site, tmp_path):
    def content(rows):
        return making.write(tmp_path / "a.parquet", rows, compression="none").read_bytes()

    url = site.new_folder() + "/a.parquet"
    site.proxy.rule = altered(forget_version)
    before, after = [[1, 2, 3], [4]], [[5], [6, 7, 8]]
    assert len(content(before)) == len(content(after))
    states = set()
    for rows in (before, after):
        site.put(url, content(rows))
        assert making.read_documents(url) == rows
        with open_loader(url, seq_len=2, lanes=1) as loader:
            states.add(loader.checkpoint())
    assert len(states) == 2
    with open_loader(url, seq_len=2, lanes=1) as loader:
        site.put(url, content([*after, [9]]))
        rows_until_error(loader, "changed since it was listed: its size differs")


def test_headers_and_a_query_reach_the_server_and_no_message(site, folder, capsys):
    url = site.upload(folder)
    site.proxy.rule = when(
        lambda call: (call.headers.get("x-key"), call.query) != ("hush-hush", {"sig": "hush"}),
        refuse(401),
    )
    flags = ['--storage-option=headers={"X-Key": "hush-hush"}']
    assert main(["inspect", url, *flags, '--storage-option=params={"sig": "hush"}']) == 0
    assert main(["inspect", url, *flags, '--storage-option=params={"sig": "hush!"}']) == 1
    said = capsys.readouterr()
    assert "HTTP 401" in said.err and "hush" not in said.out + said.err


@pytest.mark.parametrize(
    ("url", "options", "said"),
    [
        ("http://hush@127.0.0.1:9/a", {}, "holds keys"),
        ("sftp://me:hush@127.0.0.1:9/a", {}, "holds keys"),
        ("http://127.0.0.1:9/a.parquet?signature=hush", {}, "has a . or a #.*params"),
        ("simplecache::http://127.0.0.1:9/hush", {}, "chained URLs"),
        ("http://127.0.0.1:9/a", {"retry_second": 1}, 'Did you mean "retry_seconds"'),
        ("http://127.0.0.1:9/a", {"retry_secs": 1}, 'Did you mean "retry_seconds"'),
        ("http://127.0.0.1:9/a", {"token": "hush"}, '"token". For https:// it takes headers'),
        ("http://127.0.0.1:9/a", {"headers": "X-Key: hush"}, "as in .*Bearer"),
        ("http://127.0.0.1:9/a", {"client_kwargs": {"tokn": "hush"}}, "cannot be used.*tokn"),
        ("http://127.0.0.1:9/a", {"auth": lambda: "hush"}, "cannot be pickled"),
    ],
)
def test_a_url_or_an_option_that_cannot_work_is_refused(url, options, said):
    with pytest.raises(ConfigError, match=said) as caught:
        open_loader(url, options)
    assert "hush" not in str(caught.value)
