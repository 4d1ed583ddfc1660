"""Real servers on loopback, each in a folder of its own."""

import itertools
import json
import os
import shutil
import subprocess
import urllib.request
from contextlib import contextmanager
from tempfile import TemporaryDirectory

import psycopg

from contour_node.network.dimse.stand_in import free_port
from tests.support.nodes import answers, wait_for
from tests.support.tools import run_tool, tool


@contextmanager
def postgresql_server():
    """Yields a function that makes an empty database and returns its URL."""
    tool("pg_ctl")
    user, port, numbers = (
        "postgres" if os.geteuid() == 0 else None,
        free_port(),
        itertools.count(),
    )
    url = f"postgresql://test@127.0.0.1:{port}"

    def new_database():
        with psycopg.connect(f"{url}/postgres", autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {(name := f'queue{next(numbers)}')}")
        return f"{url}/{name}"

    with TemporaryDirectory() as folder:
        if user:  # it will not run as root
            shutil.chown(folder, user)
        as_user = {"user": user, "cwd": folder}
        run_tool(
            "initdb",
            "-D",
            "data",
            "-U",
            "test",
            "-A",
            "trust",
            "-E",
            "UTF8",
            "-N",
            **as_user,
        )
        options = f"-p {port} -h 127.0.0.1 -k {folder}"
        run_tool("pg_ctl", "-D", "data", "-l", "log", "-o", options, "start", **as_user)
        try:
            yield new_database
        finally:
            run_tool("pg_ctl", "-D", "data", "-m", "immediate", "stop", **as_user)


@contextmanager
def orthanc(folder, port, node_port):
    """Yields a function that POSTs to its REST interface. It knows the node as `node`."""
    folder.mkdir()
    http_port = free_port()
    settings = {
        "StorageDirectory": str(folder),
        "HttpPort": http_port,
        "DicomPort": port,
        "DicomAet": "ORTHANC",
        "DicomModalities": {"node": ["CONTOUR", "127.0.0.1", node_port]},
    }
    (folder / "orthanc.json").write_text(json.dumps(settings))
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def post(path, body):
        data = body if isinstance(body, bytes) else json.dumps(body).encode()
        request = urllib.request.Request(
            f"http://127.0.0.1:{http_port}{path}",
            data,
            {"Content-Type": "application/octet-stream"},
        )
        with direct.open(request) as response:
            return json.load(response)

    with subprocess.Popen(
        [tool("Orthanc"), folder / "orthanc.json"], stderr=subprocess.PIPE, text=True
    ) as process:
        try:
            assert any("Orthanc has started" in line for line in process.stderr)
            wait_for(lambda: answers(port, "CONTOUR"))
            yield post
        finally:
            process.kill()


def certificates(folder, name):
    """An authority of this name, and a certificate that it signed for loopback."""
    new_key = (
        "-newkey",
        "ec",
        "-pkeyopt",
        "ec_paramgen_curve:prime256v1",
        "-nodes",
        "-x509",
    )
    ca, own = folder / f"{name}-ca", folder / name
    run_tool(
        "openssl",
        "req",
        *new_key,
        "-subj",
        f"/CN={name}-ca",
        "-keyout",
        f"{ca}.key",
        "-out",
        f"{ca}.pem",
    )
    run_tool(
        *(
            "openssl",
            "req",
            *new_key,
            "-subj",
            f"/CN={name}",
            "-keyout",
            f"{own}.key",
            "-out",
            f"{own}.pem",
        ),
        *(
            "-CA",
            f"{ca}.pem",
            "-CAkey",
            f"{ca}.key",
            "-addext",
            "subjectAltName=IP:127.0.0.1",
        ),
        *("-addext", "basicConstraints=CA:FALSE"),
    )
    return f"{own}.key", f"{own}.pem", f"{ca}.pem"
