"""Runs `python ARGUMENTS` in a fork of this process, which has made the slow imports already.

Each line of standard input is a request. Each line of output is an exit status.
"""

import gc
import json
import os
import pkgutil
import runpy
import sys
from importlib import import_module

import titofuzz.cli
from titofuzz.engine import processes


def preload():
    processes.warm_up()
    gc.disable()
    for module in pkgutil.iter_modules(titofuzz.cli.__path__, "titofuzz.cli."):
        import_module(module.name)
    exec(processes.ENGINE, {})
    import_module("pytest")
    processes.warm_up(processes.DRAWING)
    gc.freeze()
    gc.enable()


def next_request():
    """Returns in a child only."""
    for line in sys.stdin:
        if not (child := os.fork()):
            return json.loads(line)
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
    sys.exit()


def run(arguments, cwd, env, stdout, stderr):
    for number, (path, flags) in enumerate([(os.devnull, os.O_RDONLY), (stdout, os.O_WRONLY), (stderr, os.O_WRONLY)]):
        os.dup2(os.open(path, flags), number)
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    if arguments[0] == "-m":
        sys.argv, sys.path[0] = arguments[1:], cwd
        runpy.run_module(arguments[1], run_name="__main__", alter_sys=True)
    else:
        sys.argv, sys.path[0] = arguments, os.path.dirname(os.path.abspath(arguments[0]))
        runpy.run_path(arguments[0], run_name="__main__")


if __name__ == "__main__":
    preload()
    run(**next_request())
