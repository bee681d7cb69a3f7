import os
import socket
import ssl

import pytest

import postern
from postern._http import proxy_for


@pytest.fixture
def refusing_url():
    with socket.socket() as bound:
        bound.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{bound.getsockname()[1]}"


def test_urls_may_be_one_string(refusing_url, url, queue):
    with postern.Connection(f"{refusing_url}, {url}/", retry_for=0) as connection:
        assert connection.get(queue)["path"] == queue


def test_requests_go_through_the_proxy(refusing_url, url, queue):
    # A gateway answers a request that is meant for a proxy as if it were its own.
    with postern.Connection(refusing_url, proxy=url, retry_for=0) as connection:
        assert connection.get(queue)["path"] == queue


def test_the_environment_names_the_proxy(monkeypatch, url, queue):
    monkeypatch.setenv("http_proxy", url)
    monkeypatch.setenv("https_proxy", "secure.invalid:3128")
    monkeypatch.setenv("no_proxy", ".inside.invalid")
    for direct in ("http://gateway.inside.invalid:7470", "http://localhost:7470", "https://[::1]", "http://127.0.0.2"):
        assert proxy_for(direct) is None
    assert proxy_for("https://gateway.invalid") == "http://secure.invalid:3128"
    assert proxy_for("http://gateway.invalid") == url
    with postern.Connection("http://gateway.invalid", retry_for=0) as connection:
        assert connection.get(queue)["path"] == queue


def test_https_needs_a_trusted_certificate(queue):
    url, tls = os.environ["HTTPS_URL"], ssl.create_default_context(cadata=os.environ["HTTPS_CERTIFICATE"])
    with postern.Connection(url, tls=tls) as connection:
        assert connection.get(queue)["path"] == queue
    with postern.Connection(url, retry_for=0) as connection, pytest.raises(postern.PosternError) as failure:
        connection.send(queue, "a")
    assert failure.value.code == "unavailable"
    assert "CERTIFICATE_VERIFY_FAILED" in failure.value.detail


@pytest.mark.parametrize("plugin", [postern.Plugin("absent"), postern.Plugin("absent", {"min": 1})])
def test_plugins_reach_the_gateway(connection, queue, plugin):
    with pytest.raises(postern.PosternError, match="absent"):
        connection.listen(queue, print, plugins=[plugin])
    topic = connection.temporary_topic()
    with pytest.raises(postern.PosternError, match="absent"), connection.subscribe(topic, plugins=[plugin]):
        pass


def test_a_misspelt_keyword_is_refused(url, connection, queue):
    with pytest.raises(TypeError, match="region"):
        connection.send(queue, "a", region="eu")
    with pytest.raises(TypeError, match="selecter"):
        connection.listen(queue, print, selecter="a = 1")
    with pytest.raises(TypeError, match="retry"):
        postern.Connection(url, retry=1)


@pytest.mark.parametrize("urls", [[], "", "localhost:7470", "http://localhost:x", "http://me:secret@localhost"])
def test_a_bad_url_is_refused_at_once(urls):
    with pytest.raises(ValueError, match="URL") as failure:
        postern.Connection(urls)
    assert "secret" not in str(failure.value)
