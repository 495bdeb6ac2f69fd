"""Reads NUL-separated T-SQL statements, and prints those that Microsoft's parser refuses, with its reasons.

Usage: parse_tsql.py PATH_OF_SCRIPTDOM_DLL
"""

import importlib
import sys


def main(library: str) -> None:
    importlib.import_module("pythonnet").load("coreclr")
    importlib.import_module("clr").AddReference(library)
    # The grammar of SQL Server 2016, the oldest that is supported.
    parser = importlib.import_module("Microsoft.SqlServer.TransactSql.ScriptDom").TSql130Parser(True)
    reader = importlib.import_module("System.IO").StringReader
    for statement in sys.stdin.buffer.read().decode().split("\0"):
        _, errors = parser.Parse(reader(statement), None)
        for error in errors:
            print(f"{error.Message}\n  in: {statement}")


if __name__ == "__main__":
    main(sys.argv[1])
