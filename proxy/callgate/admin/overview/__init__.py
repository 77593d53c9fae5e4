"""The overview of each agent: its calls over time, its denying rules and its tools."""
