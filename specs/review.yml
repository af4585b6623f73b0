name: Review
description: Review a pull request, with comments on its lines.

triggers:
  pull_request:
  command: review
budget: {usd: 2}

artifacts:
  review: review.json

roles:
  reviewer:
    capabilities: [file_read, file_write, forge_read]

stages:
  read:
    name: Read the pull request
    role: reviewer
    outputs: [review]
    prompt: |
      Review pull request {{ run.pull.number }}. The workspace has its head, so read each changed function whole, with
      its callers and its tests. Read the earlier reviews too, and repeat none of their points.

      Comment only on what would go wrong: incorrect results, lost data, security, broken callers, and behavior that no
      test covers. Leave style to the linters. In each comment name the input that fails, and give a `suggestion` block
      if the fix is one line. In the body, say in two or three sentences what matters most, or that you found nothing.

  publish:
    post: review
    inputs: [review]
