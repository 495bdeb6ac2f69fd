"""Hands Landfall's tasks to Spark. Tasks and receipts are short lines of text, and no row passes through here."""

import atexit
import functools
import json
import os
import shutil
import subprocess
import sys
import tempfile
import uuid
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO, Any

PREFIX = "@landfall "


@functools.cache
def ship(spark: Any, path: str, modified: float) -> str:
    """Sends a file to the executors once, and gives its name there. A session takes one file of a name."""
    name = f"landfall-{uuid.uuid4()}"
    folder = tempfile.mkdtemp()
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    spark.sparkContext.addFile(Path(shutil.copy(path, Path(folder, name))).as_uri())
    return name


def run_round(spark: Any, request: dict[str, Any]) -> list[str]:
    """Gives a receipt for each task. Spark tries one again that fails."""
    name = ship(spark, request["program"], os.path.getmtime(request["program"]))
    files = {variable: ship(spark, path, os.path.getmtime(path)) for variable, path in request["files"].items()}

    def work(batches: Iterable[Any]) -> Iterator[Any]:
        import pyarrow
        from pyspark import SparkFiles, TaskContext

        context = TaskContext.get()
        threads = dict.fromkeys(request["thread_variables"], str(context.cpus() if context else 1))
        command = [SparkFiles.get(name), *request["arguments"]]
        shared = os.environ | threads | request["variables"] | {variable: SparkFiles.get(file) for variable, file in files.items()}
        for index in (index for batch in batches for index in batch.column(0).to_pylist()):
            variables = shared | {request["task_variable"]: request["tasks"][index]}
            done = subprocess.run(command, env=variables, stdin=subprocess.DEVNULL, capture_output=True, check=False)
            said = done.stdout.decode(errors="replace").splitlines()
            receipts = [line.removeprefix(PREFIX) for line in said if line.startswith(PREFIX)]
            if not receipts:
                complaint = " ".join(done.stderr.decode(errors="replace").split())[-2000:]
                raise RuntimeError(f"a worker gave no receipt (exit status {done.returncode}): {complaint}")
            yield pyarrow.record_batch({"index": [index], "receipt": receipts[-1:]})

    count = len(request["tasks"])
    rows = spark.range(0, count, 1, count).mapInArrow(work, "index long, receipt string").collect()
    return [row.receipt for row in sorted(rows)]


def serve(spark: Any, requests: Iterable[str], replies: IO[str]) -> None:
    """Answers requests until there are no more, and prints all other lines."""
    for line in requests:
        if not line.startswith(PREFIX):
            print(line if line.strip() else "", end="")
            continue
        request = json.loads(line.removeprefix(PREFIX))
        reply = {"number": request["number"], "slots": spark.sparkContext.defaultParallelism}
        try:
            reply["receipts"] = run_round(spark, request) if request["tasks"] else []
        except Exception as error:  # noqa: BLE001 - Spark's errors have no common type, and the coordinator reports any.
            lines = str(error).strip().splitlines() or [repr(error)]
            reply["error"] = next((line for line in lines if line.startswith("RuntimeError: ")), lines[0])
        replies.write(f"\n{PREFIX}{json.dumps(reply)}\n")
        replies.flush()


def run(spark: Any, command: list[str]) -> int:
    """Runs a program whose loads use this session. Returns its exit status if that is 0 or 2, and else raises an error."""
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as child:
        assert child.stdout and child.stdin
        serve(spark, child.stdout, child.stdin)
    if child.returncode not in (0, 2):
        raise subprocess.CalledProcessError(child.returncode, command[0])
    return child.returncode


def main(master: str) -> None:
    from pyspark.sql import SparkSession

    with SparkSession.builder.master(master).appName("landfall").getOrCreate() as spark:
        serve(spark, sys.stdin, sys.stdout)


if __name__ == "__main__":
    main(sys.argv[1])
