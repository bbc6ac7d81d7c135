"""Whole jobs as short tool calls. All state is in the store, so any process can take the next one."""
