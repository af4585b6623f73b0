"""The names of approvers. A login or an e-mail address is stored case-folded, and a team as `@organization/team`."""

import re

TEAM_PATTERN = r"@\w[\w.-]*/\w[\w.-]*"


def normalize_member_name(name: str) -> str:
    name = name.strip().removeprefix("@").casefold()
    return f"@{name}" if "/" in name and "@" not in name else name


def is_team_name(name: str) -> bool:
    return name.startswith("@") and re.fullmatch(TEAM_PATTERN, name, re.ASCII) is not None


def is_email_address(name: str) -> bool:
    return "@" in name[1:]
