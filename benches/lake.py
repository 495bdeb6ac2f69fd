"""What changes to a Delta table with deletion vectors cost: python lake.py LANDFALL DIR

LANDFALL is the path of the command, and DIR has the inputs from workloads.py. Each job prints one JSON line:

scattered  the bytes that 1,000 scattered updates write to a table of a million rows
aging      the seconds of a load of 10 rows and of a full read, from process start, after 5 such loads and after 500
ducklake   the `lake` job of peers.py in DuckLake, whose extension needs an older DuckDB than the other peers

pip install duckdb==1.5.5 duckdb-extension-ducklake==1.5.5
"""

import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable
from importlib.resources import files
from pathlib import Path

import duckdb

SPEC = """
name = "rows"
source = { type = "folder", url = "drop" }
merge = { type = "upsert", key = "id", latest_by = "version" }
sink = { url = "delta:lake", table = "t", deletion_vectors = true }
"""


def timed(program: str, line: str) -> float:
    start = time.perf_counter()
    subprocess.run([program, *line.split()], stdout=subprocess.DEVNULL, check=True)
    return time.perf_counter() - start


def load(program: str, version: int, keys: Iterable[int]) -> float:
    path, chance = Path(f"drop/{version}.csv"), random.Random(version)
    lines = (f"K{key},{version},Name {chance.getrandbits(40):x},City {chance.randrange(500)},{chance.randrange(9973)}.25\n" for key in keys)
    path.write_text("id,version,name,city,amount\n" + "".join(lines))
    os.utime(path, (1_700_000_000 + version,) * 2)
    return timed(program, "run p.toml")


def size(pattern: str = "*") -> int:
    return sum(path.stat().st_size for path in Path("lake").rglob(pattern) if path.is_file())


def scattered(program: str, _: Path) -> dict[str, float]:
    load(program, 0, range(1_000_000))
    before, rows = size(), sum(path.stat().st_size for path in Path("lake/t").glob("*.parquet"))
    seconds = load(program, 1, random.Random(1).sample(range(1_000_000), 1000))
    return {"table bytes": rows, "written": size() - before, "seconds": seconds}


def aging(program: str, _: Path) -> dict[str, float]:
    load(program, 0, range(100_000))
    loads, figures = [], {}
    for version in range(1, 506):
        loads.append(load(program, version, random.Random(version).sample(range(110_000), 10)))
        if version in (10, 505):
            figures[f"load after {version - 5}"] = statistics.median(loads[-5:])
            figures[f"read after {version - 5}"] = statistics.median(timed(program, "export p.toml t.parquet") for _ in range(5))
    return figures | {"mean of the last 100 loads": statistics.mean(loads[-100:]), "manifest bytes": size("manifest-*")}


def ducklake(_: str, data: Path) -> dict[str, float]:
    extension = files("duckdb_extension_ducklake") / "extensions" / f"v{duckdb.__version__}" / "ducklake.duckdb_extension"
    seconds = []
    for run in range(3):
        with duckdb.connect() as db:
            db.execute(f"load '{extension}'; attach 'ducklake:{run}.ducklake' as lake")
            db.execute(f"create table lake.t as from '{data}/target.parquet'; create table batch as from '{data}/batch.parquet'")
            start = time.perf_counter()
            merge = "merge into lake.t t using batch s on t.id = s.id when matched and s.modifiedon > t.modifiedon then update"
            rows = db.execute(f"{merge} when not matched then insert").fetchall()[0][0]
            seconds.append(time.perf_counter() - start)
    return {"seconds": statistics.median(seconds), "rows": rows}


if __name__ == "__main__":
    command, inputs = (Path(argument).resolve() for argument in sys.argv[1:3])
    for job in (scattered, aging, ducklake):
        with tempfile.TemporaryDirectory() as scratch:
            os.chdir(scratch)
            os.mkdir("drop")
            Path("p.toml").write_text(SPEC)
            found = job(str(command), inputs)
            print(json.dumps({"job": job.__name__, **{name: round(figure, 3) for name, figure in found.items()}}), flush=True)
