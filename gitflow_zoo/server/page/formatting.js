// Formatting of statuses, counts and times.

const STATUS_LABELS = { waiting_gate: "needs a person", created: "paused", in_doubt: "in doubt", review: "in review" };

export const formatStatus = (status) => STATUS_LABELS[status] ?? status;

export const getRunStatus = (run) => (run.is_stopped ? "stopped" : run.status);

export const formatCount = (count, noun) => `${count.toLocaleString()} ${noun}${count === 1 ? "" : "s"}`;

export const formatTime = (timestamp) => new Date(timestamp).toLocaleTimeString([], { hour12: false });

export const formatDateTime = (timestamp) =>
  new Date(timestamp).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });

export const joinFields = (...fields) => fields.filter(Boolean).join(" · ");
