"""Python swallows an exception that a signal handler raises inside a finalizer."""

import gc
import os

import snapguard
from tests.support import python, script


def test_no_python_code_runs_when_a_left_run_is_collected(any_store):
    done = python(
        script("""
        import gc
        send = guard(effect)
        gc.collect()
        gc.disable()
        with snapguard.run("r") as run:
            send(1)
        kept = [run, run.steps(), snapguard.inspect("r"), snapguard.connect().operate("r")]
        del run
        sys.setprofile(lambda frame, event, _: event == "call" and print(frame.f_code))
        del kept
        gc.collect()
        sys.setprofile(None)
        """)
    )
    assert (done.stdout, done.stderr) == ("", "")


def test_dropped_readers_do_not_pile_up_descriptors():
    with snapguard.run("r"):
        pass

    def open_after(looks):
        for _ in range(looks):
            snapguard.inspect("r")
        gc.collect()
        snapguard.inspect("r")
        return len(os.listdir("/dev/fd"))

    assert open_after(1) >= open_after(20)


def test_no_python_code_runs_when_a_closed_connection_is_collected(url):
    done = python(
        script("""
        import gc, threading
        with snapguard.run("r"):
            pass
        backend = snapguard.connect()._journals.backend
        [(pool, _)] = snapguard._stores.postgres._shared.values()
        kept = [pool._links, *pool._spare]  # as the traceback of a failed statement would
        backend.close()
        for thread in threading.enumerate():
            if thread.name.startswith("snapguard-pool"):
                thread.join()
        thread = None
        gc.collect()
        sys.setprofile(lambda frame, event, _: event == "call" and print(frame.f_code))
        del kept
        gc.collect()
        sys.setprofile(None)
        """)
    )
    assert (done.stdout, done.stderr) == ("", "")
