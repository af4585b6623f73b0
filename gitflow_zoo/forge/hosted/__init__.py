"""The logic that all hosted forges share: reading signals from pull requests and comments, and publishing views."""
