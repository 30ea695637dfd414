"""The stages that turn a stream's samples into events, and the scheduler that runs them. Start at `state`."""
