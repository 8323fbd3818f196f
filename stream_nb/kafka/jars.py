"""Apache Kafka's jars: fetched once from Maven Central, and run with Java."""

import logging
import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

import platformdirs

from stream_nb.errors import StreamNBError

logger = logging.getLogger(__name__)

JAVA_VERSION, MAVEN_VERSION = "25", "3.10"
KAFKA_VERSION, SLF4J_VERSION = "4.4.0", "2.0.20"
ARTIFACTS = [
    ("org.apache.kafka", "kafka_2.13", KAFKA_VERSION),
    ("org.slf4j", "slf4j-api", SLF4J_VERSION),  # Kafka's own 1.7 would not find a 2.0 provider.
    ("org.slf4j", "slf4j-simple", SLF4J_VERSION),
]
MAVEN_COMMAND = ["mvn", "--batch-mode", "--quiet", "--strict-checksums"]
COPY_DEPENDENCIES_GOAL = "org.apache.maven.plugins:maven-dependency-plugin:3.11.0:copy-dependencies"
JVM_OPTIONS = [
    "-Xmx1g",
    "-XX:+UseSerialGC",
    "--enable-native-access=ALL-UNNAMED",  # For the compression codecs.
    "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
    "-Dorg.slf4j.simpleLogger.log.kafka.server.KafkaRaftServer=info",
]


def get_jar_directory() -> Path:
    return platformdirs.user_cache_path("stream-nb") / f"kafka-{KAFKA_VERSION}"


def find_missing_program() -> str | None:
    """Returns an error message if Java, or Maven before the first start, is missing or too old."""
    if problem := _check_version("java", JAVA_VERSION, r'version "(\d+(?:\.\d+)*)'):
        return f"a local broker needs Java {JAVA_VERSION} or newer, but {problem}"
    if get_jar_directory().is_dir():
        return None
    if problem := _check_version("mvn", MAVEN_VERSION, r"Apache Maven (\d+(?:\.\d+)*)"):
        return f"a local broker needs Maven {MAVEN_VERSION} or newer to fetch Kafka, but {problem}"
    return None


def _check_version(program: str, min_version: str, version_pattern: str) -> str | None:
    if not (path := shutil.which(program)):
        return f"`{program}` is not on the PATH"
    completed = subprocess.run([path, "-version"], capture_output=True, text=True, errors="replace")
    output = (completed.stderr + completed.stdout).strip()
    if not (match := re.search(version_pattern, output)):
        return f"`{path} -version` printed {output.partition('\n')[0]!r}"
    if _parse_version(match[1]) < _parse_version(min_version):
        return f"{path} is version {match[1]}"
    return None


def _parse_version(version: str) -> list[int]:
    return [int(number) for number in version.split(".")]


def run_tool(operation: str, command: list[str], timeout: float) -> None:
    try:
        subprocess.run(command, capture_output=True, text=True, timeout=timeout, check=True)
    except subprocess.TimeoutExpired:
        raise StreamNBError(f"could not {operation} within {timeout} s") from None
    except subprocess.CalledProcessError as error:
        first_line = (error.stderr + error.stdout).strip().partition("\n")[0]
        raise StreamNBError(f"could not {operation}: {first_line}") from None


def build_java_command(*arguments: str, plugin_directory: Path | None = None) -> list[str]:
    class_path = filter(None, (get_jar_directory() / "*", plugin_directory))
    return ["java", *JVM_OPTIONS, "-cp", os.pathsep.join(map(str, class_path)), *arguments]


def copy_dependencies(pom: Path, output_directory: Path) -> None:
    """Downloads the jars that `pom` depends on."""
    maven = [*MAVEN_COMMAND, "--file", str(pom)]
    goal = [COPY_DEPENDENCIES_GOAL, f"-DoutputDirectory={output_directory}"]
    run_tool("fetch Kafka with Maven", maven + goal, timeout=900)


def fetch_jars() -> None:
    jar_directory = get_jar_directory()
    if jar_directory.is_dir():
        return
    logger.info("fetching Apache Kafka %s into %s", KAFKA_VERSION, jar_directory)
    jar_directory.parent.mkdir(parents=True, exist_ok=True)
    to_xml = "<groupId>{}</groupId><artifactId>{}</artifactId><version>{}</version>".format
    dependencies = "".join(
        f"<dependency>{to_xml(*artifact)}</dependency>" for artifact in ARTIFACTS
    )
    with tempfile.TemporaryDirectory(dir=jar_directory.parent) as staging_directory:
        pom, jars = Path(staging_directory, "pom.xml"), Path(staging_directory, "jars")
        pom.write_text(
            f"<project><modelVersion>4.0.0</modelVersion>{to_xml('stream-nb', 'broker', '0')}"
            f"<dependencies>{dependencies}</dependencies></project>"
        )
        copy_dependencies(pom, jars)
        if not jar_directory.is_dir():  # A concurrent process may have created it.
            jars.rename(jar_directory)
