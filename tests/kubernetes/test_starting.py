"""What the bridge refuses before it has anything to do with a cluster."""

import ssl
import sys
from base64 import b64decode

import httpx
import pytest
import trustme
import yaml
from aiohttp.test_utils import TestServer

from rackwise_kubernetes.certificates import server_context
from rackwise_kubernetes.extender import Extender
from tests.cli.conftest import cli  # noqa: F401 - a fixture
from tests.public_data import ROOT


def test_the_image_has_the_bridges_libraries():
    assert "'.[kubernetes]'" in (ROOT / "Dockerfile").read_text()


async def test_another_holder_of_the_authoritys_certificates_is_turned_away(tmp_path):
    """The authority may be the cluster's own, which signs for every kubelet too."""
    authority = trustme.CA()
    own = authority.issue_cert("127.0.0.1")
    for name, pem in (
        ("ca.crt", authority.cert_pem),
        ("tls.crt", own.cert_chain_pems[0]),
        ("tls.key", own.private_key_pem),
    ):
        pem.write_to_path(tmp_path / name)
    server = TestServer(Extender(None, None).application())
    await server.start_server(ssl=server_context(tmp_path))
    try:
        for holder, status in (("system:node:n1", 403), ("system:kube-scheduler", 200)):
            authority.configure_trust(context := ssl.create_default_context())
            authority.issue_cert("caller", common_name=holder).configure_cert(context)
            async with httpx.AsyncClient(verify=context, trust_env=False) as caller:
                assert (await caller.post(str(server.make_url("/bind")), json={})).status_code == status
    finally:
        await server.close()


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ((), "outside a cluster, give --kubeconfig"),
        (("--kubeconfig", __file__), "cannot use"),
        (("--kubeconfig", sys.executable), "cannot use"),
        (("--tls", "nowhere"), "must hold tls.crt, tls.key and ca.crt"),
        (("--listen", "7443"), "write HOST:PORT"),
        (("--carry-label", "zone=a b"), "--carry-label has 'a b'"),
        (("--bind-timeout", "0"), "must be more than 0"),
    ],
)
def test_a_bad_start_says_why(cli, tmp_path, monkeypatch, arguments, words):  # noqa: F811
    monkeypatch.delenv("KUBERNETES_SERVICE_HOST", raising=False)
    monkeypatch.setattr("rackwise.runtime.telemetry.logs.configure_logs", lambda *_: None)
    secret, _ = yaml.safe_load_all(cli("kubernetes", "certificates").out)
    for name, content in secret["data"].items():
        (tmp_path / name).write_bytes(b64decode(content))
    flags = {"--tls": tmp_path, "--listen": "127.0.0.1:0"} | dict([arguments] if arguments else [])
    done = cli("kubernetes", "bridge", *(word for flag in flags.items() for word in flag))
    assert done.status == 2
    assert words in done.err
