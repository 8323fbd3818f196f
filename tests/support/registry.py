"""A real schema registry on loopback, and confluent-kafka's serializers for it."""

import shutil
import subprocess
import sys
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path
from types import SimpleNamespace

import httpx
from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufSerializer
from confluent_kafka.serialization import MessageField, SerializationContext
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

from stream_nb.kafka import jars
from stream_nb.kafka.local_broker import HOST, find_free_ports
from tests.support.clients import wait_until
from tests.support.http import serve_json

# Maven Central has no later version as an application. It keeps its schemas in memory.
APICURIO_VERSION = "2.3.1.Final"
APICURIO_ARTIFACT = f"io.apicurio:apicurio-registry-app:{APICURIO_VERSION}:tar.gz:all"


def fetch_registry():
    """Returns the path of its jar."""
    directory = jars.get_jar_directory().with_name(f"apicurio-{APICURIO_VERSION}")
    if not directory.is_dir():
        directory.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=directory.parent) as staging_directory:
            goal = jars.COPY_DEPENDENCIES_GOAL.removesuffix("-dependencies")
            options = [f"-Dartifact={APICURIO_ARTIFACT}", f"-DoutputDirectory={staging_directory}"]
            jars.run_tool("fetch Apicurio", [*jars.MAVEN_COMMAND, goal, *options], timeout=900)
            unpacked = Path(staging_directory, "unpacked")
            shutil.unpack_archive(next(Path(staging_directory).glob("*.tar.gz")), unpacked)
            if not directory.is_dir():  # A concurrent process may have created it.
                unpacked.rename(directory)
    return next(directory.glob("*-runner.jar"))


@contextmanager
def run_registry():
    """Yields the URL of its Confluent-compatible API."""
    (port,) = find_free_ports(1)
    url = f"http://{HOST}:{port}/apis/ccompat/v6"
    options = ["-Xmx512m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1"]
    options += [f"-Dquarkus.http.host={HOST}", f"-Dquarkus.http.port={port}"]
    command = ["java", *options, "-jar", fetch_registry()]

    def is_ready():
        assert process.poll() is None, "the registry exited"
        with suppress(httpx.HTTPError):
            return httpx.get(f"{url}/subjects").is_success

    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        try:
            wait_until(is_ready, timeout=180)
            yield url
        finally:
            process.kill()


@contextmanager
def run_proxy(registry_url):
    """Yields an object with the proxy's `url`. It answers 503 while its `is_down` is set."""
    proxy = SimpleNamespace(is_down=False, refused_count=0)

    def forward_request(request, body):
        if proxy.is_down:
            proxy.refused_count += 1
            return 503, {}
        headers = {"Content-Type": request.headers["Content-Type"]}
        response = httpx.request(
            request.command, registry_url + request.path, content=body, headers=headers, timeout=30
        )
        return response.status_code, response.json()

    with serve_json(forward_request) as proxy.url:
        yield proxy


def compile_message_class(source, name):
    """`source` may import Protobuf's own types."""
    with tempfile.TemporaryDirectory() as directory:
        Path(directory, "event.proto").write_text(source)
        options = ["-I.", "--include_imports", "--descriptor_set_out=output", "event.proto"]
        subprocess.run(
            [sys.executable, "-m", "grpc_tools.protoc", *options], cwd=directory, check=True
        )
        files = descriptor_pb2.FileDescriptorSet.FromString(Path(directory, "output").read_bytes())
    pool = descriptor_pool.DescriptorPool()
    for file in files.file:
        pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName(name))


def create_avro_serializer(url, topic, schema, field=MessageField.VALUE):
    serializer = AvroSerializer(SchemaRegistryClient({"url": url}), schema)
    return lambda event: serializer(event, SerializationContext(topic, field))


def create_protobuf_serializer(url, topic, message_class):
    serializer = ProtobufSerializer(message_class, SchemaRegistryClient({"url": url}))
    context = SerializationContext(topic, MessageField.VALUE)
    return lambda event: serializer(message_class(**event), context)
