"""The remedies for the known causes of GitHub's errors, as `ForgeRequestError` takes them."""

APP_ERROR_HINTS = (
    (r" 401\b", "A new token of the App was refused too. Check that the App is installed here, and not suspended."),
    (
        r" 403\b",
        "Give the App write access to contents, issues, pull requests and commit statuses, and accept that in its "
        "installation.",
    ),
)
DELIVERY_TOKEN_HINTS = (
    (r" 40[134]\b", "Set ZOO_TOKEN to a valid token that can write this repository's contents and pull requests."),
)
ERROR_HINTS = (
    (r" 401\b", "The token is wrong or has expired. Set GITHUB_TOKEN, or run `gh auth login`."),
    (
        r"not permitted to create",
        "In the repository's Settings > Actions > General, turn on \"Allow GitHub Actions to create and approve pull "
        'requests". The next sync then opens the pull request.',
    ),
    (r"/dispatches 404", "The workflow must be on the default branch. Run `zoo init`, then commit and push."),
    (r"/dispatches 422", "The workflow on GitHub may be disabled or out of date. Run `zoo init`, commit and push."),
    (
        r"/dispatches 403",
        "The token needs write access to Actions, and the Actions policy of the repository and its organization must "
        "allow this workflow to be dispatched. `zoo doctor` checks the set-up.",
    ),
    (r" 403\b", "Give the token write access to contents, issues, pull requests and commit statuses, and try again."),
)
