"""The ranks of a job: their launcher, their messages, their cores and their signals."""
