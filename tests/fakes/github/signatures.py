"""The fake GitHub's commit signatures."""

SIGNATURE_HEADER = "gpgsig -----BEGIN PGP SIGNATURE-----\n \n made-up\n -----END PGP SIGNATURE-----"


def list_unsigned_commits(github, base, head):
    commits = github.repository.run_git("rev-list", f"{base}..{head}").split()
    return [oid for oid in commits if SIGNATURE_HEADER not in github.repository.run_git("cat-file", "commit", oid)]
