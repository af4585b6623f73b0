"""Tests a bare repository over SSH as the only remote, with the OpenSSH client and an AsyncSSH server on loopback."""

import asyncio
import threading

import asyncssh
import pytest

from tests.support.project import BOB, wait_until

SPEC = """
artifacts: {draft: draft.md, final: final.md}
gates: {review: {}}
stages:
  write: {run: echo "round $ZOO_ROUND" > "$ZOO_OUTPUT_DRAFT", outputs: [draft], gate: review}
  ship:
    run: until [ -e "$HOME/go" ]; do sleep 0.05; done; cp draft.md "$ZOO_OUTPUT_FINAL"
    inputs: [draft]
    outputs: [final]
"""


async def copy_stream(reader, writer):
    while data := await reader.read(1 << 16):
        writer.write(data)


@pytest.fixture
def ssh_port(project):
    """The port of an SSH server. As with sshd, a session ends only after all its processes close their output."""
    host_key, user_key = (asyncssh.generate_private_key("ssh-ed25519") for _ in range(2))
    key_path, known_hosts_path = project.home / "key", project.home / "known_hosts"
    user_key.write_private_key(key_path)
    key_path.chmod(0o600)
    environ, pipe = dict(project.environ), asyncio.subprocess.PIPE

    async def handle_session(ssh_process):
        git_process = await asyncio.create_subprocess_exec(
            "git-shell", "-c", ssh_process.command, stdin=pipe, stdout=pipe, stderr=pipe, env=environ
        )
        stdin_task = asyncio.create_task(copy_stream(ssh_process.stdin, git_process.stdin))
        stdin_task.add_done_callback(lambda _: git_process.stdin.close())
        await asyncio.gather(
            copy_stream(git_process.stdout, ssh_process.stdout), copy_stream(git_process.stderr, ssh_process.stderr)
        )
        ssh_process.exit(await git_process.wait())
        stdin_task.cancel()

    async def start_server():
        authorized_keys = asyncssh.import_authorized_keys(user_key.export_public_key().decode())
        return await asyncssh.listen(
            "127.0.0.1",
            0,
            server_host_keys=[host_key],
            authorized_client_keys=authorized_keys,
            process_factory=handle_session,
            encoding=None,
        )

    loop = asyncio.new_event_loop()
    server = loop.run_until_complete(start_server())
    threading.Thread(target=loop.run_forever, daemon=True).start()
    known_hosts_path.write_text(f"[127.0.0.1]:{server.get_port()} {host_key.export_public_key().decode()}")
    ssh_options = (
        f"-F none -i {key_path} -o IdentityAgent=none -o BatchMode=yes -o UserKnownHostsFile={known_hosts_path}"
    )
    project.environ["GIT_SSH_COMMAND"] = f"ssh {ssh_options}"
    yield server.get_port()
    loop.call_soon_threadsafe(server.close)
    loop.call_soon_threadsafe(loop.stop)


def test_run_is_reviewed_over_ssh_and_continues_after_session_ends(project, ssh_port):
    bare_remote = project.create_clone("shared.git", "--bare")
    bare_remote.run_cli("hooks", "install")
    url = f"ssh://git@127.0.0.1:{ssh_port}{bare_remote.root}"
    project.run_git("remote", "add", "origin", url)
    project.write_spec(SPEC)
    with project.open_zoo() as zoo:
        assert zoo.sync(zoo.start("flow", run="r1", shared=True).run).status == "waiting_gate"

    bob_clone = project.create_clone("bob", source=url)
    assert "round 2" in bob_clone.run_cli("reject", "r1", "-m", "Again.", by=BOB).stdout
    bob_clone.merge_gate_branch("origin/zoo/r1/gate/write", "--no-ff", by=BOB)
    bob_clone.run_git("push", "-q", "origin", "zoo/r1/main")
    (project.home / "go").touch()
    wait_until(lambda: bare_remote.read_file("final.md") == "round 2\n")
    assert f"{BOB} approved write by merging" in project.run_cli("log", "r1").stdout
