"""A host's place in a real HAProxy, with no engine behind it."""

import contextlib
import http.server
import threading
import urllib.request

import pytest

from ansible_collections.dflash.deploy.plugins.module_utils._balancers.haproxy import Haproxy
from ansible_collections.dflash.deploy.plugins.module_utils._balancers.out_of_service import OutOfService
from ansible_collections.dflash.deploy.plugins.module_utils._balancers.rotation import Rotation
from ansible_collections.dflash.deploy.plugins.module_utils._core.arguments import BatchHost
from ansible_collections.dflash.deploy.plugins.module_utils._core.errors import DeployError
from ansible_collections.dflash.deploy.plugins.module_utils._core.waiting import wait_until
from tests.support.balancers import HAPROXY, haproxy_command, running
from tests.support.local import free_port, request
from tests.support.steps import settings_from

pytestmark = pytest.mark.skipif(HAPROXY is None, reason="haproxy is not installed")


class TellsItsPort(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(b"%d" % self.server.server_port)

    def log_message(self, *_):
        pass


@pytest.fixture
def haproxy(tmp_path):
    """In front of three instances on one machine, to which a cookie ties a client, and of a disabled fourth."""
    balancer = Haproxy(f"haproxy://127.0.0.1:{free_port()}")
    balancer.port, balancer.ports = free_port(), {}
    with contextlib.ExitStack() as stack:
        for name in "abc":
            server = stack.enter_context(http.server.ThreadingHTTPServer(("127.0.0.1", 0), TellsItsPort))
            threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
            stack.callback(server.shutdown)
            balancer.ports[name] = server.server_port
        servers = {name: f"127.0.0.1:{port} cookie {name}" for name, port in balancer.ports.items()}
        servers["d"] = f"127.0.0.1:{free_port()} disabled"
        addresses = f"127.0.0.1:{balancer.port}", balancer.url.removeprefix("haproxy://")
        stack.enter_context(running(haproxy_command(tmp_path, *addresses, servers, "    cookie server insert\n")))
        assert wait_until(lambda: request(balancer.port, "/")[0] == 200 and len(healthy(balancer)) == 3, 10)
        yield balancer


@pytest.fixture
def out_of_service(tmp_path, haproxy):
    return OutOfService(tmp_path / "out-of-service.json", lambda: haproxy.ports["a"])


def healthy(haproxy):
    return [backend.id for backend in haproxy.backends() if backend.healthy]


def rotation_of_a(haproxy, batch=()):
    port = haproxy.ports["a"]
    return Rotation.find(settings_from(balancers=[haproxy.url])[0], port, port, list(batch), None)


def test_a_client_that_is_tied_to_the_host_is_turned_away_before_the_stop(haproxy, out_of_service):
    def port_that_answers():
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        opener.addheaders = [("Cookie", "server=a")]
        with opener.open(f"http://127.0.0.1:{haproxy.port}", timeout=10) as reply:
            return int(reply.read())

    rotation = rotation_of_a(haproxy)
    haproxy.take_out("llm/a")
    assert port_that_answers() == haproxy.ports["a"]
    out_of_service.begin(rotation, 5)
    assert port_that_answers() != haproxy.ports["a"]


def test_instances_on_one_machine_may_go_while_one_is_left(haproxy):
    us = BatchHost(["127.0.0.1"], on_any_port=False)
    b, c = (BatchHost([name, "127.0.0.1"], on_any_port=False) for name in ("second", "third"))
    for batch in ([us], [us, b]):
        assert rotation_of_a(haproxy, batch).backends == {haproxy.url: ["llm/a"]}
    for batch in ([us, b, c], [us, BatchHost(b.names, on_any_port=True)]):
        with pytest.raises(DeployError, match="would have no healthy backend"):
            rotation_of_a(haproxy, batch)


def test_a_drained_backend_is_parked_though_it_is_down_and_an_enabled_one_is_not(haproxy):
    haproxy.take_out("llm/a")
    haproxy._order("disable health llm/a")
    haproxy._order("set server llm/a health down")
    assert ",DOWN" in haproxy._ask("show stat -1 4 -1")
    assert [each.id for each in haproxy.backends() if each.parked] == ["llm/a", "llm/d"]
    haproxy.put_back("llm/d")
    assert [each.id for each in haproxy.backends() if each.parked] == ["llm/a"]


@pytest.mark.parametrize("has_moved", [False, True])
def test_a_balancer_that_has_left_the_inventory_is_forgotten(haproxy, out_of_service, tmp_path, has_moved):
    backends = {f"haproxy://{tmp_path}/retired.sock": ["llm/a", "llm/deleted"]}
    with pytest.raises(DeployError, match=r"retired\.sock"):
        out_of_service.begin(Rotation(backends if has_moved else {**backends, haproxy.url: ["llm/a"]}), 0)
    haproxy.take_out("llm/a")

    out_of_service.amend(settings_from(balancers=[haproxy.url])[0])
    out_of_service.end()

    assert (healthy(haproxy), out_of_service.is_over()) == (["llm/a", "llm/b", "llm/c"], True)
