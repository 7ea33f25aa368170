"""Tenant a gets 1 call and b gets 5 in each kind of pool. A worker process gets 1 for c, and later 1 for nobody."""

import multiprocessing
import sys
from concurrent.futures import ProcessPoolExecutor

from model import ask

import thinkmeter


def serve(connection):
    while connection.recv():
        connection.send(ask())


def unnamed(function):
    return lambda *arguments: function(*arguments)


class Worker(multiprocessing.Process):
    run = unnamed(multiprocessing.Process.run)


if __name__ == "__main__":
    thinkmeter.instrument()
    multiprocessing.set_start_method(sys.argv[1])
    for make in (multiprocessing.Pool, ProcessPoolExecutor):
        with thinkmeter.task("first", tenant="a"):
            pool = make(1)
            list(pool.map(ask, range(1)))
        with pool:
            with thinkmeter.task("second", tenant="b"):
                list(pool.map(ask, range(5)))
            list(pool.map(ask, range(2)))

    ours, theirs = multiprocessing.Pipe()
    with thinkmeter.task("third", tenant="c"):
        Worker(target=serve, args=[theirs], daemon=True).start()
        ours.send(True)
        ours.recv()
    ours.send(True)
    ours.recv()
