"""An HTTP proxy that translates GitHub's REST API to Gitea's. It renames and filters; all data comes from Gitea."""

import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

import requests

GITHUB_REVIEW_STATES = {"REQUEST_CHANGES": "CHANGES_REQUESTED", "COMMENT": "COMMENTED", "APPROVED": "APPROVED"}


class GiteaProxy(ThreadingHTTPServer):
    def __init__(self, gitea):
        super().__init__(("127.0.0.1", 0), GiteaProxyHandler)
        self.gitea = gitea
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.requests = []
        """The method and path of each request received."""
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def stop_server(self):
        self.shutdown()
        self.server_close()


class GiteaProxyHandler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_GET(self):
        url, data = urlsplit(self.path), self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.requests.append((self.command, url.path))
        self.repository_path, path = re.fullmatch(r"((?:/repos/[^/]+/[^/]+)?)(.*)", url.path).groups()
        self.query, self.body = dict(parse_qsl(url.query)), json.loads(data) if data else None
        try:
            status, response_body = 200, self.route_request(path)
        except requests.HTTPError as error:
            status, response_body = error.response.status_code, {"message": extract_error_message(error.response)}
        data = json.dumps(response_body).encode()
        self.send_response(422 if status == 409 else status)
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    do_POST = do_PUT = do_PATCH = do_GET

    def get_token(self):
        return self.headers["Authorization"].split()[1]

    def call_gitea(self, method, path, body=None, **query):
        return self.server.gitea.call_api(method, self.repository_path + path, body, token=self.get_token(), **query)

    def route_request(self, path):
        routes = {
            r"GET /collaborators/([^/]+)/permission": self.get_permission,
            r"GET /pulls": self.list_pull_requests,
            r"GET /pulls/(\d+)/reviews": self.list_reviews,
            r"GET /pulls/(\d+)/comments": self.list_line_comments,
            r"POST /pulls/(\d+)/comments/(\d+)/replies": self.post_reply,
            r"PUT /pulls/(\d+)/merge": self.merge_pull_request,
            r"GET /issues/(\d+)": self.get_issue,
            r"POST /issues": lambda: self.call_gitea("POST", path, self.body | self.resolve_label_ids()),
            r"POST /issues/\d+/labels": lambda: self.call_gitea("POST", path, self.resolve_label_ids()),
        }
        for pattern, handler in routes.items():
            if match := re.fullmatch(pattern, f"{self.command} {path}"):
                return handler(*match.groups())
        response_body = self.call_gitea(self.command, path, self.body, **self.query)
        if isinstance(response_body, list):
            return [convert_to_github_fields(item) for item in response_body]
        return convert_to_github_fields(response_body)

    def get_permission(self, login):
        # Gitea reveals other users' permissions only to administrators, so use the owner's token.
        response = self.server.gitea.call_api("GET", f"{self.repository_path}/collaborators/{login}/permission")
        return response | {"permission": response["permission"].replace("owner", "admin")}

    def resolve_label_ids(self):
        """Return the IDs of the labels in the request body. Create missing labels, as GitHub does on first use."""
        label_ids = {label["name"]: label["id"] for label in self.call_gitea("GET", "/labels")}
        for name in set(self.body["labels"]) - set(label_ids):
            label_ids[name] = self.call_gitea("POST", "/labels", {"name": name, "color": "#ededed"})["id"]
        return {"labels": [label_ids[name] for name in self.body["labels"]]}

    def list_pull_requests(self):
        sort_query = {"sort": "recentupdate"} if self.query.get("sort") == "updated" else {}
        pulls = [
            convert_to_github_fields(pull)
            for pull in self.call_gitea("GET", "/pulls", state=self.query.get("state", "open"), **sort_query)
        ]
        requested_refs = {side: self.query[side].rpartition(":")[2] for side in ("head", "base") if side in self.query}
        return [pull for pull in pulls if all(pull[side]["ref"] == ref for side, ref in requested_refs.items())]

    def get_issue(self, number):
        closing_users = [
            event["user"]
            for event in self.call_gitea("GET", f"/issues/{number}/timeline") or ()
            if event["type"] == "close"
        ]
        return self.call_gitea("GET", f"/issues/{number}") | {"closed_by": closing_users[-1] if closing_users else None}

    def list_reviews(self, number):
        return [
            review | {"state": "DISMISSED" if review["dismissed"] else GITHUB_REVIEW_STATES[review["state"]]}
            for review in self.call_gitea("GET", f"/pulls/{number}/reviews")
            if review["state"] in GITHUB_REVIEW_STATES
        ]

    def list_line_comments(self, number):
        """Return the line comments in order of creation. Each later comment on a line is a reply to the first."""
        comments = [
            comment | {"original_commit_id": review["commit_id"]} | convert_comment_position(comment)
            for review in self.list_reviews(number)
            if review["comments_count"]
            for comment in self.call_gitea("GET", f"/pulls/{number}/reviews/{review['id']}/comments")
        ]
        comments.sort(key=lambda comment: comment["id"])
        root_ids = {}
        for comment in comments:
            location = tuple(comment[key] for key in ("original_commit_id", "path", "side", "original_line"))
            if (root_id := root_ids.setdefault(location, comment["id"])) != comment["id"]:
                comment["in_reply_to_id"] = root_id
        return comments

    def post_reply(self, number, root_id):
        """Comment on the line of comment `root_id`. Gitea's API has no replies: comments on one line form a thread."""
        root = next(comment for comment in self.list_line_comments(number) if comment["id"] == int(root_id))
        position = {"path": root["path"], "new_position": root["position"], "old_position": root["original_position"]}
        review = {"event": "COMMENT", "commit_id": root["original_commit_id"], "comments": [position | self.body]}
        self.call_gitea("POST", f"/pulls/{number}/reviews", review)
        return self.list_line_comments(number)[-1]

    def merge_pull_request(self, number):
        """Merge the pull request. Gitea has no `mergeable_state`, so a branch protection shows only as status 405."""
        options = {"Do": self.body["merge_method"], "head_commit_id": self.body["sha"]}
        self.server.gitea.merge_pull_request(f"{self.repository_path}/pulls/{number}", options, token=self.get_token())
        return {"merged": True, "sha": self.call_gitea("GET", f"/pulls/{number}")["merge_commit_sha"]}


def extract_error_message(response):
    try:
        return response.json()["message"]
    except ValueError, KeyError:
        return response.text


def convert_comment_position(comment):
    line = comment["position"]
    return {"side": "RIGHT" if line else "LEFT", "original_line": line or comment["original_position"]}


def convert_to_github_fields(item):
    if isinstance(item, dict) and "issue_url" in item:
        return item | {"issue_url": item["issue_url"] or item["pull_request_url"]}
    if isinstance(item, dict) and "head" in item:
        return item | {"head": item["head"] | {"ref": item["head"]["label"]}}
    return item
