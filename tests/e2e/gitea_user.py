"""The actions of a person on a real Gitea."""

import base64

import requests

PASSWORD = "only-for-these-tests"


class GiteaUser:
    def __init__(self, repository, login):
        self.repository, self.login = repository, login

    def _call_api(self, method, path, body):
        return self.repository.call_api(method, path, body, user=self.login)

    def post_comment(self, issue, body):
        return self._call_api("POST", f"/issues/{issue['number']}/comments", {"body": body})

    def submit_review(self, pull, body="", comments=(), event="COMMENT"):
        line_comments = [
            {"path": comment["path"], "new_position": comment["line"], "body": comment["body"]} for comment in comments
        ]
        review = {
            "event": event,
            "body": body,
            "comments": line_comments,
            "commit_id": self.repository.wait_for_pull_request_head(pull),
        }
        return self._call_api("POST", f"/pulls/{pull['number']}/reviews", review)

    def request_changes(self, pull, body="", comments=()):
        return self.submit_review(pull, body, comments, "REQUEST_CHANGES")

    def approve_pull(self, pull, body=""):
        return self.submit_review(pull, body, event="APPROVED")

    def close(self, pull):
        self._call_api("PATCH", f"/pulls/{pull['number']}", {"state": "closed"})

    def merge(self, pull, method="merge"):
        self.repository.wait_for_pull_request_head(pull)
        pull_path = f"/repos/{self.repository.name}/pulls/{pull['number']}"
        self.repository.gitea.merge_pull_request(pull_path, {"Do": method}, user=self.login)

    def update_branch(self, pull, style="merge"):
        """Update the head branch of `pull` from its base branch. `style` is `merge` or `rebase`."""
        self.repository.wait_for_pull_request_head(pull)
        self.repository.call_api("POST", f"/pulls/{pull['number']}/update", user=self.login, style=style)
        self.repository.wait_for_pull_request_head(pull)

    def commit_files(self, branch, files, message="Change files"):
        """Commit `files`, which maps paths to text, to `branch` and return the commit ID."""
        tree = self.repository.call_api("GET", f"/git/trees/{self.repository.get_branch_tip(branch)}", recursive=True)
        blob_ids = {entry["path"]: entry["sha"] for entry in tree["tree"]}
        operations = [
            {"path": path, "content": base64.b64encode(text.encode()).decode()}
            | ({"operation": "update", "sha": blob_ids[path]} if path in blob_ids else {"operation": "create"})
            for path, text in files.items()
        ]
        response = self._call_api("POST", "/contents", {"branch": branch, "message": message, "files": operations})
        return response["commit"]["sha"]

    def create_issue(self, title, body=""):
        return self._call_api("POST", "/issues", {"title": title, "body": body})

    def delete_branch(self, branch):
        self._call_api("DELETE", f"/branches/{branch}", None)

    def open_web_session(self):
        """Return a `requests.Session` that is signed in to the web interface, for what the API cannot do."""
        session, login_url = requests.Session(), f"{self.repository.gitea.url}/user/login"
        session.post(login_url, data={"user_name": self.login, "password": PASSWORD}).raise_for_status()
        return session

    def post_web_comment(self, pull, line, body, reply_to_review=None):
        """Comment on `line` of draft.md: as a reply in a review, or else in a draft that `submit_review` publishes."""
        session = self.open_web_session()
        form = {
            "_csrf": session.cookies["_csrf"],
            "origin": "diff",
            "side": "proposed",
            "path": "draft.md",
            "line": line,
            "content": body,
            "latest_commit_id": self.repository.wait_for_pull_request_head(pull),
        }
        form |= {"reply": reply_to_review["id"], "single_review": "true"} if reply_to_review else {}
        response = session.post(f"{pull['html_url']}/files/reviews/comments", data=form)
        assert body in response.text, response.status_code
