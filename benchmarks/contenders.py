"""One measurement of one system, in a process of its own: SYSTEM LOCATION JOB CALLS.

Each system is a function that does its imports and returns `run(location, tool, script)`, which
starts or resumes one durable run. `script(step, remember)` is the program, `step` is `tool` made
durable, and `remember(n)` changes working memory where the system has any.
"""

import os
import signal
import sqlite3
import sys
import threading
import time


def is_postgres(location):
    return location.startswith("postgresql://")


def floor():
    def run(location, tool, script):
        if is_postgres(location):
            import psycopg

            database, mark = psycopg.connect(location, autocommit=True), "%s"
            database.execute("CREATE TABLE results (value bytea)")
        else:
            database, mark = sqlite3.connect(f"{location}/floor.db", isolation_level=None), "?"
            database.executescript(
                "PRAGMA journal_mode=WAL; PRAGMA synchronous=FULL; CREATE TABLE results (value)"
            )
        insert = f"INSERT INTO results VALUES ({mark})"
        script(lambda n: database.execute(insert, (tool(n),)))

    return run


def snapguard(**options):
    import psycopg  # noqa: F401 - imports are timed for no system

    import snapguard

    def run(location, tool, script):
        step = snapguard.guard(**options)(tool)
        memory = snapguard.Memory(plan=[os.urandom(50).hex() for _ in range(10)])
        with snapguard.run("benchmark", store=location, memory=memory) as current:
            script(step, lambda n: current.memory.cursors.update(row=n))

    return run


def reconciling():
    from snapguard import Applied, NotApplied

    def look(step):
        with open("effects") as effects:
            return Applied(None) if f"{step.args['n']}\n" in list(effects) else NotApplied()

    return snapguard(reconcile=look)


def dbos():
    from dbos import DBOS, SetWorkflowID

    def run(location, tool, script):
        url = location if is_postgres(location) else f"sqlite:///{location}/dbos.db"
        settings = {"name": "benchmark", "application_version": "1", "system_database_url": url}
        DBOS(config=settings | {"enable_otlp": False, "log_level": "ERROR"})
        step, finished = DBOS.step()(tool), threading.Event()

        @DBOS.workflow()
        def workflow():
            script(step)
            finished.set()

        DBOS.launch()
        if DBOS.get_workflow_status("benchmark") is None:
            with SetWorkflowID("benchmark"):
                workflow()
        finished.wait()  # DBOS resumes an interrupted workflow by itself

    return run


def langgraph():
    from langgraph.checkpoint.postgres import PostgresSaver
    from langgraph.checkpoint.sqlite import SqliteSaver
    from langgraph.func import entrypoint, task

    def run(location, tool, script):
        kind, address = PostgresSaver, location
        if not is_postgres(location):
            kind, address = SqliteSaver, f"{location}/graph.db"
        with kind.from_conn_string(address) as saver:
            saver.setup()
            step = task(tool)

            @entrypoint(checkpointer=saver)
            def workflow(_):
                script(lambda n: step(n).result())

            config = {"configurable": {"thread_id": "benchmark"}}
            workflow.invoke(None if saver.get_tuple(config) else 0, config, durability="sync")

    return run


def call4agents():
    import call4agents

    def run(location, tool, script):
        call4agents.init(f"{location}/calls.db")
        step = call4agents.effect(tool)
        with call4agents.run("benchmark"):
            script(step)

    return run


SYSTEMS = {f.__name__: f for f in (floor, snapguard, reconciling, dbos, langgraph, call4agents)}


def main(system, location, job, calls):
    run, calls = SYSTEMS[system](), int(calls)
    results = [os.urandom(512).hex() for _ in range(calls)]
    executed, has_effects = [], job == "effects"

    def tool(n):
        executed.append(n)
        if has_effects:
            with open("effects", "a") as effects:
                effects.write(f"{n}\n")
            print(n, flush=True)
            time.sleep(0.005)
        return results[n]

    def script(step, remember=lambda n: None):
        began = time.perf_counter()
        for n in range(calls):
            remember(n)
            step(n)
        ended = time.perf_counter()
        if job == "fill":
            time.sleep(1)  # for a system that writes in the background
            os.kill(os.getpid(), signal.SIGKILL)
        if job == "resume" and executed:
            sys.exit(f"{system} ran {len(executed)} finished calls again")
        print((ended - began) / calls if job == "time" else ended - opened, flush=True)
        os._exit(0)

    opened = time.perf_counter()
    run(location, tool, script)


if __name__ == "__main__":
    main(*sys.argv[1:])
