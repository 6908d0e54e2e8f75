"""One module per outside library. Each wraps and unwraps, and none converts."""
