"""Top-of-book events, from files, frames and live feeds."""
