"""Shows the work of any compiled LangGraph graph. Start at `stream.graph_events`."""
