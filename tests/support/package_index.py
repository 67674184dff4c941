"""Tiny wheels, an index that serves them behind a password, and a proxy. All listen on loopback."""

import base64
import contextlib
import functools
import hashlib
import http.client
import selectors
import socket
import ssl
import subprocess
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, SimpleHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import quote, urlsplit

from ansible_collections.dflash.deploy.plugins.module_utils._runtime.uv import UV_VERSION

VERSION = "0.1.0"
PASSWORD = "p@ss/w0rd-sesame"
# A name that never resolves, so that only the proxy can reach it.
HIDDEN_HOST = "index.invalid"
# Laid over the environment, this leaves nothing of the machine's own settings.
NO_SETTINGS = {
    **dict.fromkeys(("PIP_FIND_LINKS", "PIP_EXTRA_INDEX_URL", "PIP_NO_INDEX", "PIP_PROXY", "PIP_CERT"), ""),
    **dict.fromkeys(("UV_DEFAULT_INDEX", "UV_INDEX_URL", "UV_EXTRA_INDEX_URL", "REQUESTS_CA_BUNDLE"), ""),
    **{case(f"{kind}_proxy"): "" for kind in ("http", "https", "all", "no") for case in (str.lower, str.upper)},
    "PIP_CONFIG_FILE": "/dev/null",
    "UV_NO_CONFIG": "1",
    "UV_PYTHON_DOWNLOADS": "never",
}
# The real playbook would go on to need a model and a server.
PLAYBOOK = """
- hosts: gpu_hosts
  gather_facts: false
  environment: "{{ host_environment | default({}) }}"
  tasks:
    - ansible.builtin.import_role: {name: dflash.deploy.dflash, rolespec_validate: false}
    - ansible.builtin.import_role: {name: dflash.deploy.vllm}
    - ansible.builtin.debug: {msg: "Its python is {{ __dflash_runtime.python or 'absent' }}."}
"""


def write_wheel(index, project, version, files, tag="py3-none-any", requires=(), scripts=""):
    stem = f"{project.replace('-', '_')}-{version}"
    needs = "".join(f"Requires-Dist: {requirement}\n" for requirement in requires)
    files = {
        **files,
        f"{stem}.dist-info/METADATA": f"Metadata-Version: 2.1\nName: {project}\nVersion: {version}\n{needs}",
        f"{stem}.dist-info/WHEEL": f"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: {tag}\n",
        f"{stem}.dist-info/entry_points.txt": f"[console_scripts]\n{scripts}\n",
    }
    files[f"{stem}.dist-info/RECORD"] = "".join(f"{name},,\n" for name in files)
    path = index / project / f"{stem}-{tag}.whl"
    path.parent.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(path, "w") as wheel:
        for name, text in files.items():
            wheel.writestr(name, text)
    (path.parent / "index.html").write_text(
        "".join(
            f'<a href="{quote(file.name)}#sha256={hashlib.sha256(file.read_bytes()).hexdigest()}">{file.name}</a>\n'
            for file in sorted(path.parent.glob("*.whl"))
        )
    )
    return path


def write_vllm(index, version=VERSION, project="vllm", requires=("kernels", "modern; python_version >= '3.13'")):
    main = f"import kernels\ndef main(): print('{version}')\n"
    files = {"vllm/__init__.py": "", "vllm/entrypoints/cli/main.py": main}
    return write_wheel(index, project, version, files, requires=requires, scripts="vllm=vllm.entrypoints.cli.main:main")


def write_index(index):
    write_vllm(index)
    write_wheel(index, "modern", "1.0", {"modern.py": ""})
    for machine in ("x86_64", "aarch64"):
        uv = {f"uv-{UV_VERSION}.data/scripts/uv": f"uv for {machine}"}
        write_wheel(index, "uv", UV_VERSION, uv, f"py3-none-manylinux2014_{machine}")
        write_wheel(index, "kernels", "1.0", {"kernels.py": ""}, f"cp311-abi3-manylinux_2_28_{machine}")
        write_wheel(index, "kernels", "2.0", {"kernels.py": ""}, f"cp311-abi3-manylinux_2_40_{machine}")
    return index


def write_certificates(folder):
    """Return an authority's file, and the server's, which is for HIDDEN_HOST."""
    new = ["openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-days", "2"]
    authority = ["-subj", "/CN=authority", "-keyout", "ca.key", "-out", "ca.pem"]
    server = ["-subj", "/CN=index", "-keyout", "key.pem", "-out", "cert.pem", "-CA", "ca.pem", "-CAkey", "ca.key"]
    server += ["-addext", f"subjectAltName=DNS:{HIDDEN_HOST}", "-addext", "basicConstraints=CA:FALSE"]
    for options in (authority, server):
        subprocess.run([*new, *options], cwd=folder, check=True, capture_output=True)
    (folder / "server.pem").write_text((folder / "key.pem").read_text() + (folder / "cert.pem").read_text())
    return folder / "ca.pem", folder / "server.pem"


class _Guarded(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def admitted(self, header, refusal):
        self.server.requests.append((self.command, self.path, self.headers.get("Authorization")))
        expected = f"Basic {base64.b64encode(f'ops:{PASSWORD}'.encode()).decode()}"
        if self.headers.get(header) != expected:
            self.send_error(refusal)
        return self.headers.get(header) == expected


class _Index(_Guarded, SimpleHTTPRequestHandler):
    def send_head(self):
        # Its dates count whole seconds, and a test changes a page faster than that.
        del self.headers["If-Modified-Since"]
        return super().send_head() if self.admitted("Authorization", 401) else None


class _Proxy(_Guarded):
    """Leads to the same port on loopback, whatever host is asked for."""

    def do_GET(self):
        if not self.admitted("Proxy-Authorization", 407):
            return
        url = urlsplit(self.path)
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", url.port)) as upstream:
            try:
                upstream.request(self.command, url.path, headers=dict(self.headers))
            except OSError:
                self.send_error(502)
                return
            reply = upstream.getresponse()
            self.send_response_only(reply.status)
            for name, value in reply.getheaders():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(reply.read())

    do_HEAD = do_GET

    def do_CONNECT(self):
        if not self.admitted("Proxy-Authorization", 407):
            return
        port = int(self.path.rpartition(":")[2])
        with socket.create_connection(("127.0.0.1", port)) as upstream, selectors.DefaultSelector() as selector:
            self.send_response(200)
            self.end_headers()
            selector.register(upstream, selectors.EVENT_READ, self.connection)
            selector.register(self.connection, selectors.EVENT_READ, upstream)
            with contextlib.suppress(OSError):
                while data := (ready := selector.select()[0][0]).fileobj.recv(65536):
                    ready.data.sendall(data)


class Server(ThreadingHTTPServer):
    def __init__(self, handler, certificate=None):
        super().__init__(("127.0.0.1", 0), handler)
        self.requests = []
        self.scheme = "https" if certificate else "http"
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(certificate)
            self.socket = context.wrap_socket(self.socket, server_side=True)
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def url(self, password=PASSWORD, host="127.0.0.1"):
        return f"{self.scheme}://{f'ops:{password}@' if password else ''}{host}:{self.server_port}"


def serve_index(folder, certificate=None):
    return Server(functools.partial(_Index, directory=folder), certificate)


def serve_proxy():
    return Server(_Proxy)
