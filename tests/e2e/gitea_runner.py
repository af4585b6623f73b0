"""A client of Gitea's runner protocol, which reports the results and logs of jobs without executing them."""

from datetime import UTC, datetime

import requests

from tests.e2e.gitea_server import wait_for_gitea


class GiteaRunner:
    def __init__(self, repository):
        self._url, self._headers = f"{repository.gitea.url}/api/actions/runner.v1.RunnerService", {}
        token = repository.call_api("POST", "/actions/runners/registration-token")["token"]
        runner = self._call_method("Register", name="runner", token=token, labels=["linux", "ubuntu-latest"])["runner"]
        self._headers = {"x-runner-uuid": runner["uuid"], "x-runner-token": runner["token"]}

    def _call_method(self, method, **fields):
        response = requests.post(f"{self._url}/{method}", json=fields, headers=self._headers)
        assert response.ok, response.text
        return response.json()

    def fail_next_job(self, step_results, log_lines):
        """`step_results` has `SUCCESS` or `FAILURE` for each step of the job."""
        task_id = wait_for_gitea(lambda: self._call_method("FetchTask").get("task"), "a job to be queued")["id"]
        time = datetime.now(UTC).isoformat()
        rows = [{"time": time, "content": line} for line in log_lines]
        self._call_method("UpdateLog", taskId=task_id, index=0, rows=rows, noMore=True)
        times = {"startedAt": time, "stoppedAt": time}
        steps = [{"id": index, "result": f"RESULT_{result}", **times} for index, result in enumerate(step_results)]
        self._call_method("UpdateTask", state={"id": task_id, "result": "RESULT_FAILURE", "steps": steps, **times})
