"""`zoo eval`: replays a stage on the inputs of its rejected drafts, and has an agent judge the new drafts."""
