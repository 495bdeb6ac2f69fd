"""The tables that loads.py loads."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import polars as pl
from workloads import CITIES, START_S, contacts


@dataclass
class Shape:
    """A kind of table. `rows(keys, seconds)` makes one row per element; `summed` is an integer column."""

    rows: Callable[[np.ndarray, np.ndarray], pl.DataFrame]
    key: list[str]
    version: str
    summed: str
    size: int

    def repeated(self, count: int) -> pl.DataFrame:
        """Rows in random order, about a fifth of which repeat a key."""
        rng = np.random.default_rng(11)
        return self.rows(rng.integers(0, count * 2, count), rng.permutation(count))

    def two_days(self, count: int) -> tuple[pl.DataFrame, pl.DataFrame]:
        """The whole table twice. On the second day 1% of rows have changed, 0.1% have gone and 0.1% are new."""
        keys = np.random.default_rng(12).permutation(count + count // 1000)
        return self.rows(keys[:count], keys[:count]), self.rows(keys[count // 1000 :], (keys + 7 * (keys % 100 == 0))[count // 1000 :])

    def latest(self, rows: pl.DataFrame) -> pl.DataFrame:
        return rows.filter(pl.col(self.version) == pl.col(self.version).max().over(self.key))


def order_lines(keys: np.ndarray, seconds: np.ndarray) -> pl.DataFrame:
    """48 columns with a key of three parts, and text that CSV has to quote."""
    k, s = pl.col("k"), pl.col("s")

    def pick(words: list[str], by: pl.Expr) -> pl.Expr:
        return pl.lit(pl.Series(words)).gather(by % len(words))

    columns = {
        "company": pick(["USMF", "DEMF", "GBSI"], k),
        "order_no": pl.format("SO-{}", 100_000 + k // 21),
        "line_no": k // 3 % 7 + 1,
        "changed_at": ((s + START_S) * 1_000_000 + k % 1000 * 1000).cast(pl.Datetime("us")),
        "quantity": (k + s) % 250,
        "description": pl.format('Bracket, {}" steel, "heavy duty" no. {}', k % 17, k % 4001),
        "address": pl.format("{} High Street\n{}, floor {}", k % 300, pick(CITIES, k), k % 9),
    }
    for n in range(8):
        columns |= {
            f"amount_{n}": ((k * (n + 3) + s) % 900_000 / 100).cast(pl.Decimal(18, 2)),
            f"day_{n}": ((k + s * n) % 3000 + 18_000).cast(pl.Date),
            f"code_{n}": pl.when((k + n) % 5 > 0).then(pl.format("C{}-{}", pl.lit(n), (k + s) % (7 + 50 * n))),
            f"count_{n}": (k * 7 + s * n) % 10 ** (n % 6 + 1),
            f"note_{n}": pl.when((k + n) % 4 == 0).then(pl.format("Call back, ask for {}", (k + s) % 97)),
        }
    return pl.DataFrame({"k": keys, "s": seconds}).select(**columns, is_open=(k + s) % 4 > 0)


def readings(keys: np.ndarray, seconds: np.ndarray) -> pl.DataFrame:
    """Six narrow columns with whole numbers for the key and the version, and floats of full precision."""
    k, s = pl.col("k"), pl.col("s")
    return pl.DataFrame({"k": keys, "s": seconds}).select(
        reading=k + 1,
        revision=s,
        sensor=k % 5003,
        taken_on=(k // 9000 + 19_000).cast(pl.Date),
        celsius=(k + s).sin() * 20 + 40,
        unit=pl.lit(pl.Series(["ok", "low", "high"])).gather((k + s) % 3),
    )


SHAPES = {
    "contacts": Shape(contacts, ["id"], "modifiedon", "visits", 2_000_000),
    "order_lines": Shape(order_lines, ["company", "order_no", "line_no"], "changed_at", "quantity", 500_000),
    "readings": Shape(readings, ["reading"], "revision", "sensor", 4_000_000),
}
