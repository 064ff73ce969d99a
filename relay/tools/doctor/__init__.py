"""`relay doctor`: find the hop that spoils a stream."""
