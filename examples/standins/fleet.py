"""A fleet manager that carries out jobs on hosts, and counts them.

POST /jobs             {"id", "host", "action"}: 201 done, 422 impossible, 409 cancelled
POST /jobs/ID/cancel   {"done": true} if it is too late; otherwise that job will never run
GET  /counts           {host: {action: times}}
"""

from collections import Counter, defaultdict
from collections.abc import Collection
from pathlib import Path

from standins import Log


class Fleet:
    def __init__(self, path: Path, broken: Collection[str] = ()) -> None:
        self.log = Log(path)
        self.broken = broken
        self.jobs = self.log.read()
        # A request cannot outlive this process, so neither does the list of those to turn away.
        self.cancelled: set[str] = set()

    def counts(self) -> dict[str, Counter[str]]:
        counts: dict[str, Counter[str]] = defaultdict(Counter)
        for job in self.jobs:
            counts[job["host"]][job["action"]] += 1
        return counts

    def answer(self, method: str, path: str, headers: object, job: dict) -> tuple[int, object]:
        match method, path.strip("/").split("/"):
            case "POST", ["jobs"] if job["id"] in self.cancelled:
                return 409, {"message": "the job was cancelled"}
            case "POST", ["jobs"] if job["host"] in self.broken and job["action"] == "patch":
                return 422, {"message": "no space left on /var"}
            case "POST", ["jobs"]:
                self.log.append(**job)
                self.jobs.append(job)
                return 201, job
            case "POST", ["jobs", job_id, "cancel"]:
                self.cancelled.add(job_id)
                return 200, {"done": any(job["id"] == job_id for job in self.jobs)}
            case "GET", ["counts"]:
                return 200, self.counts()
        return 404, {"message": "Not Found"}
