"""`serve` on loopback: its throughput beside `predict`, and its memory under mixed requests."""

import argparse
import re
import subprocess
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import httpx
import psutil

import hf_iod
from benchmarks import stock
from hf_iod.allocator import tune_allocator
from hf_iod.data.tree import images_at

CLIENTS = 16
BAD = b"no picture", b'{"inputs": "a.jpg"}', b"\xff\xd8\xff" + bytes(500)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("pictures", type=Path)
    parser.add_argument("--requests", type=int, default=2000)
    args = parser.parse_args()
    tune_allocator()
    paths, detector = images_at(args.pictures), hf_iod.load(args.model)
    command = [Path(sys.executable).with_name("hf-iod"), "serve", args.model, "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            url = re.search(r"http://\S+", server.stderr.readline())[0]
            with httpx.Client(timeout=120) as client, ThreadPoolExecutor(CLIENTS) as pool:

                def send(bodies: list[bytes]) -> list[int]:
                    return list(pool.map(lambda b: client.post(url, content=b).status_code, bodies))

                works = [
                    partial(hf_iod.predict, detector),
                    lambda some: send([p.read_bytes() for p in some]),
                ]
                direct, served = stock.taking_turns(works, paths, len(paths) // 2)
                print(f"predict: {1000 * direct:.1f} ms; serve: {1000 * served:.1f} ms a picture")
                for quarter in range(4):
                    numbers = range(args.requests // 4)
                    bodies = [
                        paths[n % len(paths)].read_bytes() if n % 5 else BAD[n % 3] for n in numbers
                    ]
                    statuses, memory = (
                        Counter(send(bodies)),
                        psutil.Process(server.pid).memory_info().rss,
                    )
                    print(
                        f"quarter {quarter + 1}: {dict(statuses)}, {memory / 1e6:.0f} MB",
                        flush=True,
                    )
        finally:
            server.terminate()


if __name__ == "__main__":
    main()
