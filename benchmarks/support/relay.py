"""A relay that makes a local server seem far away. It runs as `python relay.py FROM TO SECONDS`.

Every byte takes half a round trip each way, with no bound on the bytes under way, and a new
connection takes a whole one.
"""

import asyncio
import sys

import uvloop


async def carry(reader, writer, seconds):
    loop, line = asyncio.get_running_loop(), asyncio.Queue()

    async def deliver():
        while (item := await line.get())[1]:
            if (wait := item[0] - loop.time()) > 0:
                await asyncio.sleep(wait)
            writer.write(item[1])
            await writer.drain()
        writer.close()

    async with asyncio.TaskGroup() as tasks:
        tasks.create_task(deliver())
        while data := await reader.read(1 << 20):
            line.put_nowait((loop.time() + seconds, data))
        line.put_nowait((0, b""))


async def serve(own, target, seconds):
    async def relay(from_client, to_client):
        await asyncio.sleep(seconds)
        from_server, to_server = await asyncio.open_connection("127.0.0.1", target, limit=1 << 20)
        await asyncio.gather(
            carry(from_client, to_server, seconds / 2),
            carry(from_server, to_client, seconds / 2),
            return_exceptions=True,
        )
        to_client.close()
        to_server.close()

    server = await asyncio.start_server(relay, "127.0.0.1", own, limit=1 << 20)
    print("Relaying", flush=True)
    await server.serve_forever()


if __name__ == "__main__":
    uvloop.run(serve(int(sys.argv[1]), int(sys.argv[2]), float(sys.argv[3])))
