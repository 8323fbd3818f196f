"""Makes a local broker behave like a distant or a rate-limited one."""

import asyncio
import threading
from contextlib import closing, contextmanager, suppress

from kafka import KafkaAdminClient
from kafka.protocol.admin.client_quotas import AlterClientQuotasRequest

from stream_nb.kafka.local_broker import HOST, LocalBroker, find_free_ports


def set_produce_quota(address, client_id, bytes_per_second):
    entry = ([("client-id", client_id)], [("producer_byte_rate", float(bytes_per_second), False)])
    request = AlterClientQuotasRequest(entries=[entry], validate_only=False)
    with closing(KafkaAdminClient(bootstrap_servers=address)) as admin:

        async def send_request():
            return await admin._manager.send(request)

        (result,) = admin._manager.run(send_request).entries
    assert result.error_code == 0, result


@contextmanager
def run_distant_broker(data_directory, round_trip_seconds):
    """Yields a broker, and a second address of it that is behind a delaying proxy."""
    near_port, far_port, proxy_port = find_free_ports(3)
    advertised = f"PLAINTEXT://{HOST}:{near_port},FAR://{HOST}:{proxy_port}"
    properties = {
        "advertised.listeners": advertised,
        "auto.create.topics.enable": "true",
        "listener.security.protocol.map": "PLAINTEXT:PLAINTEXT,FAR:PLAINTEXT,CONTROLLER:PLAINTEXT",
    }
    with (
        LocalBroker(data_directory, near_port, properties, {"FAR": far_port}) as broker,
        run_delaying_proxy(proxy_port, far_port, round_trip_seconds / 2),
    ):
        yield broker, f"{HOST}:{proxy_port}"


@contextmanager
def run_delaying_proxy(port, target_port, delay_seconds):
    async def forward_bytes(reader, writer):
        queue, loop = asyncio.Queue(), asyncio.get_running_loop()

        async def write_when_due():
            while (item := await queue.get())[1]:
                await asyncio.sleep(item[0] - loop.time())
                writer.write(item[1])
            writer.close()

        writing = asyncio.create_task(write_when_due())
        with suppress(OSError):
            while data := await reader.read(2**20):
                queue.put_nowait((loop.time() + delay_seconds, data))
        queue.put_nowait((0, b""))
        await writing

    async def handle_connection(client_reader, client_writer):
        reader, writer = await asyncio.open_connection(HOST, target_port, limit=2**20)
        await asyncio.gather(
            forward_bytes(client_reader, writer), forward_bytes(reader, client_writer)
        )

    async def serve_until_stopped():
        server = await asyncio.start_server(handle_connection, HOST, port, limit=2**20)
        started.set()
        await asyncio.to_thread(stop.wait)
        server.close()

    started, stop = threading.Event(), threading.Event()
    thread = threading.Thread(target=lambda: asyncio.run(serve_until_stopped()))
    thread.start()
    started.wait(10)
    try:
        yield
    finally:
        stop.set()
        thread.join()
