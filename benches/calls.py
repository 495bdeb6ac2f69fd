"""What the other verbs cost, from process start, on a small and a large table: python calls.py LANDFALL

LANDFALL is the path of the command. Each line has a table's rows, and the seconds of each call. It needs no package.
The last lines have the seconds of one region's file, in a table of one region and of a hundred.
"""

import itertools
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
import urllib.request
from pathlib import Path

SPEC = """
sink.url = "sqlite:out.db"
merge = { type = "upsert", key = "id", latest_by = "modified_on" }
schedule = "0 0 29 2 *"

[[pipeline]]
name = "rows"
source = { type = "folder", url = "drop" }

[[pipeline]]
name = "chained"
source = { type = "pipeline", url = "rows" }
"""


def put(name: str, keys: range, day: int) -> None:
    with open(f"drop/{name}", "w") as file:
        file.write("id,modified_on,name,city,amount\n")
        file.writelines(f"K{key * 7919 % 1_000_003},2025-01-{day:02},Name {key} {day},City {key % 500},{key % 9973}.25\n" for key in keys)
    os.utime(f"drop/{name}", (1_700_000_000 + day,) * 2)


def page(program: str) -> float:
    with subprocess.Popen([program, "serve", "p.toml", "--listen", "127.0.0.1:0"], stdout=subprocess.PIPE, text=True) as server:
        assert server.stdout
        url, start = server.stdout.readline().split()[-1], time.perf_counter()
        urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url).read()
        seconds = time.perf_counter() - start
        server.terminate()
    return round(seconds, 3)


def scoped(program: str, sink: str, regions: int) -> float:
    """The median of five files that each replace one region of 10,000 rows, and change a hundredth of them."""
    merge = '{ type = "upsert", key = "id", scope = "region" }'
    Path("p.toml").write_text(f'name = "rows"\nsource = {{ type = "folder", url = "drop" }}\nmerge = {merge}\nsink = {{ url = "{sink}", table = "t" }}')
    os.mkdir("drop")
    seconds = []
    for day in range(6):
        for region in range(1 if day else regions):
            path, keys = Path(f"drop/{region}-{day}.csv"), range(region * 10_000, (region + 1) * 10_000)
            lines = (f"K{key * 7919 % 1_000_003},R{region},Name {key},{day if key % 100 == 0 else 0}\n" for key in keys)
            path.write_text("id,region,name,amount\n" + "".join(lines))
            os.utime(path, (1_700_000_000 + day,) * 2)
        start = time.perf_counter()
        subprocess.run([program, "run", "p.toml"], stdout=subprocess.DEVNULL, check=True)
        seconds.append(time.perf_counter() - start)
    return round(statistics.median(seconds[1:]), 3)


def calls(program: str, rows: int) -> dict[str, float]:
    def timed(line: str) -> float:
        start = time.perf_counter()
        subprocess.run([program, *line.split()], stdout=subprocess.DEVNULL, check=True)
        return round(time.perf_counter() - start, 3)

    os.mkdir("drop")
    Path("p.toml").write_text(SPEC)
    put("a.csv", range(rows), 1)
    run, chain = "run p.toml --only rows", "run p.toml --only chained"
    seconds = {"inspect": timed("inspect drop"), "preview": timed(f"{run} --preview"), "load": timed(run), "chain": timed(chain)}
    put("b.csv", range(1), 2)
    seconds |= {"one change": timed(run), "one change, chained": timed(chain), "idle": timed(run)}
    seconds |= {"explain": timed(f"{run} --explain K0"), "rebuild": timed(f"{run} --rebuild"), "dashboard": page(program)}
    return seconds | {f"export {kind}": timed(f"export p.toml --only rows t.{kind}") for kind in ("parquet", "csv", "xlsx")}


if __name__ == "__main__":
    command = str(Path(sys.argv[1]).resolve())
    for count in (10, 1_000_000):
        with tempfile.TemporaryDirectory() as scratch:
            os.chdir(scratch)
            print(json.dumps({"rows": count, **calls(command, count)}), flush=True)
    for url, count in itertools.product(("sqlite:out.db", "delta:lake"), (1, 100)):
        with tempfile.TemporaryDirectory() as scratch:
            os.chdir(scratch)
            print(json.dumps({"sink": url, "regions": count, "seconds": scoped(command, url, count)}), flush=True)
