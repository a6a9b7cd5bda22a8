"""Other agents' tool calls and results, said in ours. The relay and ATIF import both use this."""
