"""What awkward loads cost on a budget of 32 MiB: python budget.py RUN [JOB ...]

RUN is a command that takes `SPEC.toml --json`. Each job prints the CPU seconds and peak memory of its measured runs.
It needs GNU time, and no package.
"""

import json
import os
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterable
from datetime import date, timedelta
from pathlib import Path

Cost = tuple[float, int]


class Site:
    """A folder of files, and a spec that loads them into SQLite."""

    def __init__(self, command: list[str], folder: Path) -> None:
        self.command, self.folder, self.clock = command, folder, 1_700_000_000
        (folder / "drop").mkdir()

    def configure(self, merge: str, source: str = "") -> None:
        tables = f"[source]\ntype = 'folder'\nurl = 'drop'\n{source}\n[merge]\n{merge}\n[sink]\nurl = 'sqlite:out.db'\ntable = 't'"
        (self.folder / "p.toml").write_text(f"name = 'budget'\nmemory_mib = 32\n{tables}\n")

    def put(self, name: str, header: str, lines: Iterable[str]) -> None:
        path = self.folder / "drop" / name
        with path.open("w") as file:
            file.write(header + "\n")
            file.writelines(line + "\n" for line in lines)
        self.clock += 1
        os.utime(path, (self.clock, self.clock))

    def run(self, **expected: int) -> Cost:
        timed = ["/usr/bin/time", "-q", "-f", "%U %S %M", "-o", "cost", *self.command, "p.toml", "--json"]
        report = json.loads(subprocess.run(timed, cwd=self.folder, stdout=subprocess.PIPE, check=False).stdout)
        if any(report[outcome] != count for outcome, count in expected.items()):
            sys.exit(f"expected {expected}, but the report is {str(report)[:2000]}")
        user, system, peak = (self.folder / "cost").read_text().split()
        return float(user) + float(system), int(peak) // 1024


def deep_history(site: Site) -> list[Cost]:
    site.configure("type = 'history'\nkey = 'id'\nlatest_by = 'version'")
    site.put("old.csv", "id,version,note", (f"k{key},{at},note {at}" for at in range(1000) for key in range(2000)))
    first = site.run(rows_read=2_000_000)
    site.put("new.csv", "id,version,note", (f"k{key},1000,new" for key in range(2000)))
    return [first, site.run(updated=2000)]


def mended_rejects(site: Site) -> list[Cost]:
    site.configure("type = 'upsert'\nkey = 'id'\n[columns]\namount.type = 'integer'")
    site.put("a.csv", "id,amount", (f"k{key},about {key}" for key in range(1_000_000)))
    first = site.run(rejected=1_000_000)
    site.put("a.csv", "id,amount", (f"k{key},{key}" for key in range(1_000_000)))
    return [first, site.run(inserted=1_000_000, open_rejects=0)]


def small_files(site: Site) -> list[Cost]:
    site.configure("type = 'upsert'\nkey = 'id'")
    for file in range(10_000):
        rows = (f"{file}-{row},Name {row},2025-01-{row + 10},{file}.50,{row},yes,Leeds,a@b.example" for row in range(10))
        site.put(f"part {file}.csv", "id,name,day,amount,count,open,city,email", rows)
    return [site.run(inserted=100_000), site.run(rows_read=0)]


def snapshots(count: int, in_one_run: bool) -> Callable[[Site], list[Cost]]:
    """Snapshots of 5,000 keys, of which a fifth change each day."""

    def job(site: Site) -> list[Cost]:
        site.configure("type = 'history'\nkey = 'id'\nsnapshot = 'file'", "as_of = '%Y-%m-%d'")
        costs = []
        for day in range(count):
            rows = (f"k{key},{(day + key) // 5},Name {key}" for key in range(5000))
            site.put(f"{date(2025, 1, 1) + timedelta(day)}.csv", "id,value,name", rows)
            costs += [] if in_one_run else [site.run(rows_read=5000)]
        costs = costs or [site.run(rows_read=5000 * count)]
        return [(sum(seconds for seconds, _ in costs), max(peak for _, peak in costs))]

    return job


def wide(rows: int) -> Callable[[Site], list[Cost]]:
    def job(site: Site) -> list[Cost]:
        site.configure("type = 'upsert'\nkey = 'id'")
        header = ",".join(["id", *(f"c{column}" for column in range(1400))])
        line = lambda row: ",".join([f"k{row * 7919 % rows}", *(f"{'v' * (at % 2)}{row + at}" for at in range(1400))])
        site.put("a.csv", header, map(line, range(rows)))
        return [site.run(inserted=rows)]

    return job


JOBS = {
    "deep_history": deep_history,
    "mended_rejects": mended_rejects,
    "small_files": small_files,
    "snapshots_30": snapshots(30, True),
    "snapshots_300": snapshots(300, True),
    "daily_30": snapshots(30, False),
    "daily_300": snapshots(300, False),
    "wide_2000": wide(2000),
    "wide_20000": wide(20_000),
}

if __name__ == "__main__":
    program, *arguments = shlex.split(sys.argv[1])
    for name in sys.argv[2:] or JOBS:
        with tempfile.TemporaryDirectory() as scratch:
            costs = JOBS[name](Site([str(Path(program).resolve()), *arguments], Path(scratch)))
        print(json.dumps({"job": name, "cpu_seconds": [round(cost[0], 2) for cost in costs], "peak_mib": [cost[1] for cost in costs]}), flush=True)
