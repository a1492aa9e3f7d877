"""The code under test: a loop, a mask function, a parser or an engine, be it ours, a library's or the user's."""
